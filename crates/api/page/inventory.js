// The table. Only the rows in view exist, so its cost does not grow with the fleet.

import { age, badges, byId, el, money, number, owner, state } from "./dom.js";

/** The height of a row in style.css. */
const ROW = 38;
const MARGIN = 8;

const address = (item) => item.outputs.ipv4 ?? item.outputs.ip ?? item.outputs.private_ipv4 ?? item.outputs.ipv6 ?? "";
const COLUMNS = [
  { title: "Name", key: (item) => item.name, cell: (item) => [el("button.link", item.name)] },
  { title: "Status", key: (item) => item.status, cell: (item) => [state(item.status, item.stale ? "" : undefined)] },
  { title: "Kind", key: (item) => item.kind, cell: (item) => [item.kind, el("span.muted", ` at ${item.provider}`)] },
  { title: "Address", key: address, cell: (item) => [el("code", address(item))] },
  { title: "Owner", key: owner, cell: (item) => [owner(item) || el("span.muted", "unmanaged"), ...badges(item)] },
  { title: "Monthly", key: (item) => (item.cost?.monthly ?? 0).toFixed(2), cell: (item) => [money(item.cost)] },
  {
    title: "Age",
    key: (item) => item.observed_at ?? "",
    cell: (item) => [el("span.muted.age", age(item.observed_at))],
  },
];
const VIEWS = {
  All: () => true,
  Managed: (item) => item.managed,
  Unmanaged: (item) => !item.managed,
  Drifted: (item) => item.drifted,
};
const collator = new Intl.Collator("en", { numeric: true });

/** @type {(item: any) => string} */
export const keyOf = (item) =>
  [item.provider, item.kind, item.id, item.status === "gone" ? owner(item) : ""].join(" ").trim();

export class Inventory {
  /** @param {(key: string) => void} onChoose */
  constructor(onChoose) {
    Object.assign(this, { entries: [], shown: [], view: "All", order: null, chosen: "", onChoose });
    byId("search").addEventListener("input", () => this.filter(true));
    byId("viewport").addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(byId("viewport"));
    for (const name of Object.keys(VIEWS)) {
      const button = byId("views").appendChild(el("button", name, el("span.muted")));
      button.addEventListener("click", () => {
        this.view = name;
        this.filter(true);
      });
    }
    for (const column of COLUMNS) {
      const head = byId("columns").appendChild(el("th", el("button.link", column.title)));
      head.addEventListener("click", () => this.sortBy(column, head));
    }
  }

  /** @param {any[]} items */
  load(items) {
    const words = (item) => [
      item.name,
      item.id,
      item.kind,
      item.provider,
      item.status,
      owner(item),
      ...Object.values(item.outputs),
    ];
    const labels = (item) => Object.entries(item.labels).map((pair) => pair.join("="));
    this.entries = items.map((item) => ({
      item,
      key: keyOf(item),
      text: [...words(item), ...labels(item)].join("\n").toLowerCase(),
    }));
    this.sort();
    this.filter(false);
  }

  /** @type {(key: string) => any} */
  find(key) {
    return this.entries.find((entry) => entry.key === key)?.item;
  }

  /** @param {string} key */
  choose(key) {
    this.chosen = key;
    this.draw(true);
  }

  /**
   * Chooses the row so many below the chosen one, and brings it into view.
   * @param {number} rows
   */
  step(rows) {
    const index = Math.max(
      0,
      Math.min(this.shown.length - 1, this.shown.findIndex((entry) => entry.key === this.chosen) + rows),
    );
    const viewport = byId("viewport");
    viewport.scrollTop = Math.min(index * ROW, Math.max(viewport.scrollTop, (index + 2) * ROW - viewport.clientHeight));
    if (this.shown.length > 0) this.onChoose(this.shown[index].key);
  }

  /** @type {(column: any, head: HTMLElement) => void} */
  sortBy(column, head) {
    this.order = { column, sign: this.order?.column === column ? -this.order.sign : 1 };
    for (const other of byId("columns").children) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", this.order.sign > 0 ? "ascending" : "descending");
    this.sort();
    this.filter(true);
  }

  sort() {
    const { column, sign } = this.order ?? {};
    if (column) this.entries.sort((a, b) => sign * collator.compare(column.key(a.item), column.key(b.item)));
  }

  /** @param {boolean} toTop */
  filter(toTop) {
    const terms = byId("search").value.toLowerCase().split(/\s+/);
    const found = this.entries.filter((entry) => terms.every((term) => entry.text.includes(term)));
    Object.entries(VIEWS).forEach(([name, test], index) => {
      const [button, members] = [byId("views").children[index], found.filter((entry) => test(entry.item))];
      button.setAttribute("aria-pressed", name === this.view);
      button.lastChild.textContent = number(members.length);
      if (name === this.view) this.shown = members;
    });
    const totals = new Map();
    for (const { cost } of this.shown.map((entry) => entry.item).filter((item) => item.cost?.monthly)) {
      totals.set(cost.currency, (totals.get(cost.currency) ?? 0) + cost.monthly);
    }
    const costs = [...totals].map(([currency, monthly]) => ` · ${money({ monthly, currency })} a month, before tax`);
    byId("count").textContent =
      `${number(this.shown.length)} of ${number(this.entries.length)} resources${costs.join("")}`;
    byId("nothing").textContent = this.entries.length > 0 ? "Nothing matches." : "The providers show no resources.";
    byId("nothing").hidden = this.shown.length > 0;
    byId("resources").setAttribute("aria-rowcount", this.shown.length + 1);
    if (toTop) byId("viewport").scrollTop = 0;
    this.draw(true);
  }

  /** @param {boolean} [changed] Whether the rows may differ even if the same ones are in view. */
  draw(changed) {
    const viewport = byId("viewport");
    const height = Math.ceil(viewport.clientHeight / ROW) + 2 * MARGIN;
    const first = Math.max(0, Math.min(Math.floor(viewport.scrollTop / ROW) - MARGIN, this.shown.length - height));
    if (!changed && this.window === `${first} ${height}`) return;
    this.window = `${first} ${height}`;
    const entries = this.shown.slice(first, first + height);
    const focused = document.activeElement.closest("#rows tr")?.dataset.key;
    const rows = entries.map((entry, index) => this.row(entry, first + index));
    byId("rows").replaceChildren(gap(first), ...rows, gap(this.shown.length - first - rows.length));
    rows
      .find((row) => row.dataset.key === focused)
      ?.querySelector("button")
      .focus({ preventScroll: true });
  }

  /** @type {(entry: any, index: number) => HTMLElement} */
  row({ item, key }, index) {
    const row = el(
      key === this.chosen ? "tr.chosen" : "tr",
      ...COLUMNS.map((column) => el("td", ...column.cell(item))),
    );
    row.dataset.key = key;
    row.querySelector(".age").dataset.time = item.observed_at ?? "";
    row.setAttribute("aria-rowindex", index + 2);
    row.addEventListener("click", () => this.onChoose(key));
    return row;
  }
}

/** @type {(rows: number) => HTMLElement} */
function gap(rows) {
  const row = el("tr.gap");
  row.style.height = `${rows * ROW}px`;
  row.setAttribute("aria-hidden", true);
  return row;
}
