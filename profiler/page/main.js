"use strict";

const POLL_MS = 1000;

// A split divides the traffic into parts, each with a name and Rates.
const splits = {
  type: { colors: new Colors(), parts: s => s.Types.map(t => ({ ...t, name: t.Name })) },
  lane: { colors: new Colors(), parts: s => s.Lanes.map(l => ({ ...l, name: laneName(l) })) },
};

const charts = {
  sent: new Chart(byId("sent-chart"), { height: 176, format: rate, least: 1000 }),
  received: new Chart(byId("received-chart"), { height: 176, format: rate, least: 1000 }),
  rtt: new Chart(byId("rtt-chart"), { height: 98, format: seconds, least: 0.001, legendFirst: true }),
  loss: new Chart(byId("loss-chart"), { height: 98, format: percent, least: 0.01, legendFirst: true }),
};

const nameCell = part => ({ text: part.name, title: part.name, className: "swatch", color: part.color });

const types = new Table(byId("types"), {
  key: t => t.name,
  empty: "No messages yet",
  columns: [
    { title: "Type", className: "text", cell: nameCell },
    { title: "Share", className: "text share", help: "Of the payload in the last two minutes", cell: t => ({ share: t.share, color: t.color, title: percent(t.share) }) },
    ...rateColumns,
    { title: "Messages", cell: t => orDash(t.Sent.Messages + t.Received.Messages, count) },
    { title: "Total", cell: t => orDash(t.Sent.Bytes + t.Received.Bytes, bytes) },
    { title: "Drops", cell: t => dropCell(t.Sent.Drops, t.Received.Drops) },
  ],
});

const lanes = new Table(byId("lanes"), {
  key: l => l.name + l.Kind,
  empty: "No connections yet",
  columns: [{ title: "Lane", className: "text", cell: nameCell }, kindColumn, ...rateColumns, ...laneColumns],
});

const drops = new Table(byId("drops"), {
  key: d => d.place,
  empty: "Nothing was dropped",
  columns: [
    { title: "Last", className: "text", cell: d => ({ text: clock(d.Time), className: "dim" }) },
    { title: "Type", className: "text", cell: d => nameCell({ name: d.Type, color: splits.type.colors.of(d.Type) }) },
    { title: "Reason", className: "text", cell: d => ({ text: d.Reason, className: "bad" }) },
    { title: "Peer", className: "text", cell: d => ({ text: `${d.Outbound ? "to" : "from"} ${d.Remote}`, title: `Connection ${d.Conn}` }) },
    { title: "Lane", cell: d => String(d.Lane) },
    { title: "Messages", cell: d => traffic(d.Messages, d.Bytes) },
  ],
});

const connections = new Connections(refresh);

const view = { split: "type", paused: false, snapshot: null };

// ranked returns a split's parts with their colors and shares, the busiest of the last two minutes first.
function ranked(split, snapshot) {
  const parts = split.parts(snapshot);
  for (const part of parts) part.weight = sum(part.SendHistory ?? []) + sum(part.ReceiveHistory ?? []);
  parts.sort((a, b) => b.weight - a.weight);
  split.colors.rank(parts.map(part => part.name));
  const total = sum(parts.map(part => part.weight)) || 1;
  return parts.map(part => ({ ...part, color: split.colors.of(part.name), share: part.weight / total }));
}

// stack returns the series of one direction: the parts with a color, all others as one, and the wire.
function stack(parts, snapshot, field) {
  const busy = parts.filter(part => part[field]?.some(Boolean));
  const series = busy.filter(part => part.color !== GREY).map(part => ({ ...part, history: part[field], stacked: true }));
  const wire = snapshot[field] ?? [];
  const rest = busy.filter(part => part.color === GREY).map(part => padded(part[field], 0));
  if (rest.length > 0) {
    const history = rest.reduce((a, b) => a.map((value, i) => value + b[i])).slice(-wire.length);
    series.push({ name: `${rest.length} more`, color: GREY, history, stacked: true });
  }
  return [...series, { name: "on the wire", color: GREY, history: wire, dash: [4, 3] }];
}

function showTiles(s) {
  const lately = history => sum(history.slice(-5)) / Math.min(history.length || 1, 5);
  const dropped = dropCount(s.SendDrops, s.ReceiveDrops);
  const tiles = [
    ["Connections", count(s.Open), `${bytes(s.SendQueue)} queued, ${bytes(s.ReceiveQueue)} unread`],
    ["Sending", rate(s.SendRate), `${bytes(s.BytesSent)} in all`],
    ["Receiving", rate(s.ReceiveRate), `${bytes(s.BytesReceived)} in all`],
    ["Round trip", seconds(s.MedianRTT.at(-1)), `99th percentile ${seconds(s.SlowRTT.at(-1))}`],
    ["Packet loss", percent(lately(s.LossRate)), `${count(s.PacketsLost)} of ${count(s.PacketsSent)} in all`],
    ["Overhead", percent(overhead(s)), `${bytes(s.BytesResent)} resent`],
    ["Dropped", count(dropped), `${threeDigits(lately(s.DropRate))} a second`, lately(s.DropRate) > 0],
  ];
  byId("tiles").replaceChildren(...tiles.map(([name, value, note, alarming]) => {
    const tile = element("div");
    tile.append(element("dt", "", name), element("dd", alarming ? "bad" : "", value), element("dd", "", note));
    return tile;
  }));
}

function showTraffic(s) {
  const parts = { type: ranked(splits.type, s), lane: ranked(splits.lane, s) };
  showTiles(s);
  charts.sent.show(stack(parts[view.split], s, "SendHistory"));
  charts.received.show(stack(parts[view.split], s, "ReceiveHistory"));
  charts.rtt.show([
    { name: "median", color: PALETTE[0], history: s.MedianRTT },
    { name: "99th percentile", color: PALETTE[2], history: s.SlowRTT },
  ]);
  charts.loss.show([{ name: "of packets sent", color: PALETTE[4], history: s.LossRate, stacked: true }]);
  types.show(parts.type);
  lanes.show(parts.lane.sort((a, b) => a.Index - b.Index));
  drops.show(s.Drops.map((drop, place) => ({ ...drop, place })));
}

function setStatus(text, className) {
  const status = byId("status");
  if (status.textContent !== text) Object.assign(status, { textContent: text, className });
}

let lastRequest = 0;

// refresh loads and shows the figures. While paused it changes only the connections, which the user asked for.
async function refresh() {
  const request = ++lastRequest;
  const url = (byId("json").href = `?${new URLSearchParams({ format: "json", ...connections.query })}`);
  let snapshot;
  try {
    const response = await fetch(url, { signal: AbortSignal.timeout(10 * POLL_MS) });
    if (!response.ok) throw new Error(`status ${response.status}`);
    snapshot = await response.json();
  } catch (error) {
    if (request === lastRequest) setStatus(`Cannot reach the program: ${error.message}`, "bad");
    return;
  }
  if (request !== lastRequest) return;
  if (!view.paused) {
    showTraffic((view.snapshot = snapshot));
    setStatus("Live", "live");
  }
  connections.update(snapshot);
}

async function poll() {
  try {
    if (!view.paused && !document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

byId("pause").onclick = ({ target }) => {
  target.ariaPressed = view.paused = !view.paused;
  target.textContent = view.paused ? "Resume" : "Pause";
  if (!view.paused) return refresh();
  lastRequest++; // disowns an answer that is on its way
  setStatus(`Paused at ${clock(Date.now())}`, "");
};

for (const split in splits) {
  byId(`by-${split}`).onclick = () => {
    view.split = split;
    for (const other in splits) byId(`by-${other}`).ariaPressed = other === split;
    if (view.snapshot) showTraffic(view.snapshot);
  };
}

poll();
