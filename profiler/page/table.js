"use strict";

// A Table shows a row for each item. It changes rows in place, so that focus, clicks and selected text
// survive an update.
//
// A column has a title and cell(item), which returns text or {text, className, title, color, share}.
class Table {
  #rows = new Map();

  constructor(table, { columns, key, empty = "" }) {
    Object.assign(this, { columns, key, body: table.createTBody(), caption: table.createCaption() });
    this.caption.textContent = empty;
    this.headers = columns.map(column => element("th", column.className, column.title));
    columns.forEach((column, i) => (this.headers[i].title = column.help ?? ""));
    table.createTHead().insertRow().append(...this.headers);
  }

  // show lists the items. after(item) may give a row of the caller's own, to follow the item's.
  show(items, after = () => null) {
    const rows = new Map();
    const wanted = [];
    for (const item of items) {
      const key = this.key(item);
      const row = this.#rows.get(key) ?? this.newRow(key);
      this.fill(row, item);
      rows.set(key, row);
      wanted.push(row, ...[after(item)].filter(Boolean));
    }
    this.#rows = rows;
    for (const row of [...this.body.rows]) if (!wanted.includes(row)) row.remove();
    const focused = document.activeElement;
    wanted.forEach((row, i) => {
      if (this.body.rows[i] !== row) this.body.insertBefore(row, this.body.rows[i] ?? null);
    });
    if (document.activeElement !== focused) focused.focus({ preventScroll: true });
    this.caption.hidden = items.length > 0;
  }

  newRow() {
    const row = element("tr");
    row.append(...this.columns.map(() => element("td")));
    return row;
  }

  fill(row, item) {
    this.columns.forEach((column, i) => {
      const content = column.cell(item);
      const { text = "", className = "", title = "", color, share } = typeof content === "string" ? { text: content } : content;
      const cell = row.cells[i];
      const holder = cell.firstElementChild ?? cell;
      if (holder.textContent !== text) holder.textContent = text;
      cell.className = `${column.className ?? ""} ${className}`;
      cell.title = title;
      if (color) cell.style.setProperty("--color", color);
      if (share !== undefined) cell.style.setProperty("--share", percent(share));
    });
  }
}

const queueColumns = [
  { title: "Queued", sort: "queue", help: "Bytes that are unsent or unconfirmed", cell: c => orDash(c.SendQueue, bytes) },
  { title: "Oldest", sort: "oldest", help: "The age of the oldest queued message", cell: c => orDash(c.Oldest, nanoseconds) },
];
const dropsColumn = { title: "Drops", sort: "drops", cell: c => dropCell(c.SendDrops, c.ReceiveDrops) };
const rateColumns = [
  { title: "Sending", sort: "sent", cell: c => orDash(c.SendRate, rate) },
  { title: "Receiving", sort: "received", cell: c => orDash(c.ReceiveRate, rate) },
];

const traffic = (messages, size) => orDash(messages, n => `${count(n)} · ${bytes(size)}`);

// laneColumns are the counts of a lane, for one connection or all.
const laneColumns = [
  { title: "Sent", help: "Messages and their payload", cell: l => traffic(l.MessagesSent, l.PayloadSent) },
  { title: "Read", help: "Messages and their payload", cell: l => traffic(l.MessagesReceived, l.PayloadReceived) },
  { title: "Resent", help: "Sent again after a loss", cell: l => orDash(l.BytesResent, bytes) },
  { title: "Redundant", help: "Sent again before any loss was known", cell: l => orDash(l.BytesRedundant, bytes) },
  ...queueColumns,
  { title: "Unread", help: "Arrived, and waiting for this program", cell: l => orDash(l.ReceiveQueue, bytes) },
  { title: "Lost", help: "Unreliable messages of which nothing arrived", cell: l => orDash(l.MessagesLost, count) },
  dropsColumn,
];
const kindColumn = { title: "Kind", className: "text", cell: l => ({ text: l.Kind, className: "dim" }) };
