"use strict";

// Peers choose labels, lane names and close reasons, so all text enters the page through textContent.
function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const byId = id => document.getElementById(id);
const sum = values => values.reduce((a, b) => a + b, 0);

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
const count = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;

function scaled(value, units) {
  let i = 0;
  for (; value >= 999.5 && i < units.length - 1; i++) value /= 1000;
  return `${i === 0 ? count(value) : threeDigits(value)} ${units[i]}`;
}

const bytes = n => scaled(n, ["B", "kB", "MB", "GB", "TB", "PB"]);
const rate = n => `${bytes(n)}/s`;
const seconds = s => (s ? scaled(s * 1e6, ["µs", "ms", "s"]) : "0");
const nanoseconds = ns => seconds(ns / 1e9);
const percent = share => `${+(100 * share).toFixed(1)}%`;
const clock = time => new Date(time).toLocaleTimeString("en-GB");

// orDash keeps zeros quiet, so that the figures that matter stand out.
const orDash = (value, format) => (value ? format(value) : { text: "–", className: "dim" });

const dropCount = (...drops) => sum(drops.flatMap(Object.values));

// dropCell gives a count of drops, with their reasons as its tooltip.
function dropCell(sent, received) {
  const reasons = (drops, where) => Object.entries(drops).map(([why, n]) => `${count(n)} ${why}, ${where}`);
  const title = [...reasons(sent, "sending"), ...reasons(received, "receiving")].join("\n");
  return orDash(dropCount(sent, received), n => ({ text: count(n), className: "bad", title }));
}

const laneName = lane => (lane.Index < 0 ? lane.Name : `${lane.Index} ${lane.Name || lane.Kind}`);
