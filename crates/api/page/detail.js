// One resource, and the providers' cards.

import { age, badges, byId, el, money, number, owner, span, spell, state } from "./dom.js";

/** @type {(title: string, fields: object) => HTMLElement[]} */
function facts(title, fields) {
  const pairs = Object.entries(fields).flatMap(([name, value]) => [el("dt", name), el("dd", spell(value))]);
  return pairs.length > 0 ? [title && el("h3", title), el("dl", ...pairs)].filter(Boolean) : [];
}

/** @type {(item: any) => HTMLElement[]} */
function drift(item) {
  if (item.status === "gone")
    return [el("p.note.bad", "It was deleted by something else. The next apply makes it again.")];
  if (item.drift.length === 0) return [];
  const row = (change) =>
    el("tr", el("th", change.path.join(".")), el("td", spell(change.new)), el("td.warn", spell(change.old)));
  const head = el("thead", el("tr", el("th", "Field"), el("th", "Applied"), el("th", "Now")));
  return [el("h3", "Drift"), el("table.drift", head, el("tbody", ...item.drift.map(row)))];
}

/**
 * @param {any} item The resource, or nothing to close the panel.
 * @param {() => void} onClose
 */
export function showDetail(item, onClose) {
  const panel = byId("detail");
  panel.hidden = !item;
  if (!item) return;
  const seen = el("span.age", age(item.observed_at));
  seen.dataset.time = item.observed_at ?? "";
  const close = el("button", "Close");
  close.addEventListener("click", onClose);
  panel.replaceChildren(
    el("div.title", el("h2", item.name), close),
    el("p", state(item.status), ...badges(item), item.observed_at && el("span.muted", " seen ", seen, " ago")),
    ...item.warnings.map((warning) => el("p.note.warn", warning)),
    ...facts("", {
      owner: owner(item) || "unmanaged",
      kind: `${item.kind} at ${item.provider}`,
      id: item.id,
      ...(money(item.cost) && { monthly: money(item.cost) }),
      ...item.outputs,
    }),
    ...drift(item),
    ...facts("Spec", item.spec),
  );
}

/** @type {(usage: any) => HTMLElement} */
function budget({ quota, writes, polls, listings, waiting }) {
  const sent = `${number(writes + polls + listings)} requests sent${waiting > 0 ? `, ${number(waiting)} waiting` : ""}`;
  if (!quota) return el("p.muted", sent);
  const meter = Object.assign(el("meter"), {
    max: quota.per_hour,
    value: quota.remaining,
    low: quota.per_hour / 10,
    optimum: quota.per_hour,
  });
  meter.setAttribute("aria-label", "Quota left");
  return el(
    "p.muted.budget",
    meter,
    `${number(quota.remaining)} of ${number(quota.per_hour)} left this hour · ${sent}`,
  );
}

/** @type {(provider: any) => HTMLElement} */
function card({ name, starting, error, usage, kinds }) {
  const health = error ? state("stale", "bad") : state(starting ? "starting" : "current", starting ? "" : "good");
  const listed = kinds.filter((kind) => kind.age !== null).sort((a, b) => a.interval - b.interval);
  const total = kinds.reduce((sum, kind) => sum + kind.resources, 0);
  const summary = el(
    "p",
    listed.length > 0 &&
      `${number(total)} resources · listed ${span(listed[0].age)} ago, every ${span(listed[0].interval)}`,
  );
  summary.title = listed.map((kind) => `${kind.kind}: ${kind.resources}, ${span(kind.age)} ago`).join("\n");
  return el(
    "article.card",
    el("div.title", el("h2", name), health),
    error && el("p.note.bad", error),
    summary,
    budget(usage),
  );
}

/** @param {any} status */
export function showProviders(status) {
  const down = status.actors
    .filter((actor) => !actor.running)
    .map((actor) => el("p.note.bad", `Actor ${actor.name} is restarting.`));
  if (status.store_error) down.push(el("p.note.warn", `Nothing is sent for now: ${status.store_error}`));
  if (status.config_error) down.push(el("p.note.warn", `The latest reload was refused: ${status.config_error}`));
  const none = status.providers.length === 0 ? [el("p.note.warn", "No provider is configured.")] : [];
  byId("providers").replaceChildren(...status.providers.map(card), ...down, ...none);
  byId("version").textContent = status.version;
}
