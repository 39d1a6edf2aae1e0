// A card for each pool: its size, its machines, and why.

import { byId, el, number, state } from "./dom.js";

const STATES = { steady: "good", scaling: "busy", deleting: "busy", stuck: "bad" };
const PHASES = { ready: "good", creating: "busy", booting: "busy", down: "bad" };
/** A card marks this many machines one by one. */
const MARKS = 60;

let shown = "";

/** @type {(member: any) => HTMLElement} */
function mark({ name, address, provider, phase }) {
  return Object.assign(el(`span.mark.${PHASES[phase] ?? "warn"}`), {
    title: `${name || address} at ${provider}: ${phase}`,
  });
}

/** @type {(pool: any) => HTMLElement} */
function card(pool) {
  const source = ({ provider, machine, machines, max }) =>
    `${provider}${machine ? ` (${machine})` : ""} ${number(machines)}${max === null ? "" : `/${number(max)}`}`;
  const errors = pool.sources.filter((one) => one.error).map((one) => `${one.provider}: ${one.error}`);
  return el(
    "article.card.pool",
    el("div.title", el("h2", `${pool.stack}/${pool.address}`), state(pool.state, STATES[pool.state] ?? "warn")),
    el(
      "div.title",
      el(
        "span",
        el("strong", `${number(pool.ready)} of ${number(pool.size)} ready`),
        ...pool.members.slice(0, MARKS).map(mark),
      ),
      el("span.muted", pool.sources.map(source).join(", then ")),
    ),
    el("p.muted", [pool.reason, ...pool.waiting].filter(Boolean).join("; ")),
    ...errors.map((error) => el("p.note.warn", error)),
  );
}

/** @param {any[]} pools */
export function showPools(pools) {
  // Drawing again would close a tooltip that is being read.
  const latest = JSON.stringify(pools);
  if (latest === shown) return;
  shown = latest;
  byId("pools").hidden = pools.length === 0;
  byId("pools").replaceChildren(...pools.map(card));
}
