"use strict";

const HISTORY = 120; // seconds
const PALETTE = ["#4c8df6", "#22b8a0", "#f0a23b", "#a879f2", "#ec6a9c", "#8fbf3f", "#45bfe6"];
const GREY = "#8d96a9";

const themeColor = name => () => getComputedStyle(document.documentElement).getPropertyValue(name);

// Colors lends the palette to the busiest names. A name keeps its color for as long as it is among them.
class Colors {
  #lent = new Map();

  rank(names) {
    const top = names.slice(0, PALETTE.length);
    for (const name of this.#lent.keys()) if (!top.includes(name)) this.#lent.delete(name);
    for (const name of top) {
      const taken = [...this.#lent.values()];
      if (!this.#lent.has(name)) this.#lent.set(name, PALETTE.find(color => !taken.includes(color)));
    }
  }

  of(name) {
    return this.#lent.get(name) ?? GREY;
  }
}

// padded gives a history a value for each second of the chart.
const padded = (history, blank) => [...Array(HISTORY - history.length).fill(blank), ...history];

// A Chart draws histories. A series is {name, color, history}, and with stacked: true it is an area on top
// of the stacked series before it. The legend gives the values under the pointer, or else the latest.
class Chart {
  #plot;
  #shape;
  #series = [];
  #legend = element("div", "legend");

  // least is the lowest that the top of the scale goes.
  constructor(parent, { height, format, least, legendFirst = false }) {
    Object.assign(this, { parent, height, format, least, legendFirst });
    parent.classList.add("chart");
    parent.append(this.#legend);
    new ResizeObserver(() => this.#plot?.setSize(this.#size())).observe(parent);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#plot?.redraw());
  }

  #size() {
    return { width: this.parent.clientWidth, height: this.height };
  }

  show(series) {
    this.#series = series;
    const known = Math.max(0, ...series.map(s => s.history.length));
    let floor = padded(Array(known).fill(0), null);
    const drawn = series.map(s => {
      if (!s.stacked) return padded(s.history, null);
      const own = padded(s.history, 0);
      return (floor = floor.map((below, i) => (below === null ? null : below + own[i])));
    });
    const data = [Array.from({ length: HISTORY }, (_, i) => i + 1 - HISTORY), ...drawn];
    const shape = JSON.stringify(series.map(s => s.color));
    if (shape === this.#shape) {
      this.#plot.setData(data);
    } else {
      this.#shape = shape;
      this.#plot?.destroy();
      this.#plot = new uPlot(this.#options(), data, this.parent);
      if (!this.legendFirst) this.parent.append(this.#legend);
    }
    this.#showLegend();
  }

  #options() {
    const axis = {
      stroke: themeColor("--dim"), font: "11px Inter, system-ui, sans-serif",
      grid: { stroke: themeColor("--line"), width: 1 }, ticks: { show: false },
    };
    return {
      ...this.#size(),
      padding: [8, 14, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      hooks: { setCursor: [() => this.#showLegend()] },
      scales: { x: { time: false }, y: { range: (_, __, max) => [0, Math.max(1.1 * max, this.least)] } },
      axes: [
        { ...axis, size: 22, gap: 2, grid: { show: false }, incrs: [30, 60], values: (_, ticks) => ticks.map(t => (t ? `${-t} s ago` : "now")) },
        { ...axis, size: 64, space: 24, values: (_, ticks) => ticks.map(t => this.format(t)) },
      ],
      series: [{}, ...this.#series.map(s => ({
        stroke: s.color, width: s.stacked ? 1 : 1.5, dash: s.dash, fill: s.stacked ? `${s.color}88` : undefined, points: { show: false },
      }))],
      bands: this.#series.flatMap((s, i) => (s.stacked && i > 0 ? [{ series: [i + 1, i] }] : [])),
    };
  }

  #showLegend() {
    const at = this.#plot?.cursor.idx ?? HISTORY - 1;
    this.#legend.replaceChildren(...this.#series.map(s => {
      const entry = element("span", "swatch", s.name);
      entry.style.setProperty("--color", s.color);
      entry.append(element("b", "", this.format(padded(s.history, 0)[at])));
      return entry;
    }));
  }
}
