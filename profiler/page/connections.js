"use strict";

const PAGE_SIZE = 25;

// Detail is the row that opens under a connection.
class Detail {
  row = document.importNode(byId("detail").content.firstElementChild, true);

  constructor() {
    const part = selector => this.row.querySelector(selector);
    this.facts = part(".facts");
    this.wire = new Chart(part(".wire-chart"), { height: 126, format: rate, least: 1000 });
    this.rtt = new Chart(part(".rtt-chart"), { height: 126, format: seconds, least: 0.001 });
    this.types = new Table(part(".types"), {
      key: t => t.Name,
      columns: [
        { title: "Type", className: "text", cell: t => ({ text: t.Name, title: t.Name }) },
        { title: "Sent", cell: t => traffic(t.Sent.Messages, t.Sent.Bytes) },
        { title: "Received", cell: t => traffic(t.Received.Messages, t.Received.Bytes) },
      ],
    });
    this.lanes = new Table(part(".lanes"), {
      key: l => l.place,
      columns: [{ title: "Lane", className: "text", cell: laneName }, kindColumn, ...laneColumns],
    });
  }

  show(d) {
    this.facts.textContent = [
      d.ClientID !== "0" && `Client ${d.ClientID}`,
      `Began ${clock(d.Began)}`,
      d.Ended && `Ended ${clock(d.Ended)}: ${d.Reason}`,
      `Least round trip ${nanoseconds(d.MinRTT)}`,
      `Bandwidth about ${rate(d.Bandwidth)}`,
      `MTU ${d.MTU}`,
      `Overhead ${percent(overhead(d))}`,
    ].filter(Boolean).join("  ·  ");
    this.wire.show([
      { name: "sent", color: PALETTE[0], history: d.SendHistory ?? [] },
      { name: "received", color: PALETTE[1], history: d.ReceiveHistory ?? [] },
    ]);
    this.rtt.show([{ name: "smoothed", color: PALETTE[0], history: d.RTTHistory }]);
    this.types.show(d.Types);
    this.lanes.show(d.Lanes.map((lane, place) => ({ ...lane, place })));
  }
}

const overhead = t => Math.max(t.BytesSent - t.PayloadSent + t.PayloadDropped, 0) / Math.max(t.BytesSent, 1);

// Connections lists one page of connections. The server sorts and filters, so thousands cost no more than few.
class Connections extends Table {
  query = { sort: "id", order: "asc", match: "", offset: 0, limit: PAGE_SIZE, conn: 0 };
  #detail = new Detail();

  // changed is called when the query has changed.
  constructor(changed) {
    super(byId("conns"), {
      key: c => c.ID,
      empty: "No connections",
      columns: [
        { title: "#", sort: "id", className: "text", cell: c => String(c.ID) },
        { title: "Peer", className: "text", cell: c => c.Remote },
        { title: "State", className: "text", cell: c => (c.Ended ? { text: c.Reason, title: c.Reason, className: "dim" } : "open") },
        ...rateColumns,
        { title: "Round trip", sort: "rtt", cell: c => nanoseconds(c.RTT) },
        { title: "Jitter", sort: "jitter", cell: c => nanoseconds(c.Jitter) },
        { title: "Loss", sort: "loss", help: "Of all packets sent", cell: c => orDash(c.PacketsLost / c.PacketsSent, percent) },
        ...queueColumns,
        dropsColumn,
      ],
    });
    this.ask = change => {
      Object.assign(this.query, change);
      changed();
    };
    this.columns.forEach((column, i) => column.sort && this.#makeSortable(this.headers[i], column));
    byId("match").oninput = event => this.ask({ match: event.target.value.trim(), offset: 0 });
    byId("previous").onclick = () => this.ask({ offset: Math.max(this.query.offset - PAGE_SIZE, 0) });
    byId("next").onclick = () => this.ask({ offset: this.query.offset + PAGE_SIZE });
  }

  #makeSortable(header, { title, sort }) {
    const button = element("button", "", title);
    button.dataset.sort = sort;
    button.onclick = () => {
      const order = this.query.sort === sort && this.query.order === "desc" ? "asc" : "desc";
      this.ask({ sort, order, offset: 0 });
    };
    header.replaceChildren(button);
  }

  newRow(id) {
    const row = super.newRow();
    row.className = "opens";
    row.cells[0].append(element("button"));
    row.onclick = () => this.ask({ conn: this.query.conn === id ? 0 : id });
    return row;
  }

  fill(row, conn) {
    super.fill(row, conn);
    row.querySelector("button").ariaExpanded = conn.ID === this.query.conn;
  }

  update({ Conns: conns, Matched: matched, Detail: detail }) {
    const { sort, order, offset } = this.query;
    if (offset > 0 && offset >= matched) return this.ask({ offset: 0 });
    byId("range").textContent = matched ? `${count(offset + 1)}–${count(offset + conns.length)} of ${count(matched)}` : "";
    byId("previous").disabled = offset === 0;
    byId("next").disabled = offset + conns.length >= matched;
    this.columns.forEach((column, i) => (this.headers[i].ariaSort = column.sort === sort ? `${order}ending` : null));

    const strayed = detail && !conns.some(c => c.ID === detail.ID); // it stays in sight wherever it sorts
    this.show(strayed ? [detail, ...conns] : conns, c => c.ID === detail?.ID && this.#detail.row);
    if (detail) this.#detail.show(detail);
  }
}
