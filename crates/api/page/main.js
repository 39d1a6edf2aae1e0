// Keeps the page current while it is in view: the status by polling, operations by the event stream.

import { Activity } from "./activity.js";
import { showDetail, showProviders } from "./detail.js";
import { age, byId, setClock } from "./dom.js";
import { Inventory } from "./inventory.js";
import { showPools } from "./pools.js";

const POLL = 1000;
/** The inventory is fetched again only after this many times as long as the last fetch took. */
const REST = 10;

const activity = new Activity();
const inventory = new Inventory(choose);
let [revision, restUntil, stream] = [null, 0, null];

/** @type {(path: string) => Promise<any>} */
async function get(path) {
  const response = await fetch(`v1/${path}`, { signal: AbortSignal.timeout(30000) });
  if (response.status === 401) location.assign("login");
  if (!response.ok) throw new Error((await response.json()).error);
  setClock(response);
  return response.json();
}

/** @param {string} key */
function choose(key) {
  history.replaceState(null, "", `#${new URLSearchParams(key ? { resource: key } : {})}`);
  showChosen();
}

function showChosen() {
  const key = new URLSearchParams(location.hash.slice(1)).get("resource") ?? "";
  inventory.choose(key);
  showDetail(inventory.find(key), () => choose(""));
}

function listen() {
  const recall = () =>
    get("operations?limit=100").then(
      (operations) => activity.recall(operations),
      () => stream.close(),
    );
  stream = new EventSource("v1/events");
  stream.addEventListener("open", recall);
  stream.addEventListener("message", ({ data }) => {
    const event = JSON.parse(data);
    if (event.event === "lagged") recall();
    activity.hear(event);
  });
}

async function refresh() {
  if (!stream || stream.readyState === EventSource.CLOSED) listen();
  const [status, applies, pools] = await Promise.all([get("status"), get("applies"), get("pools")]);
  showPools(pools);
  showProviders(status);
  activity.showApplies(applies);
  // A provider can turn stale by time alone, with no change to the inventory.
  const latest = [status.revision, ...status.providers.map((provider) => provider.error)].join();
  if (latest !== revision && performance.now() >= restUntil) {
    const began = performance.now();
    inventory.load(await get("resources"));
    showChosen();
    [revision, restUntil] = [latest, began + (performance.now() - began) * REST];
  }
  return status.draining ? ["shutting down", "warn"] : ["live", "good"];
}

async function poll() {
  if (document.hidden) {
    // A browser allows few connections to one host, so a tab in the background holds none.
    stream?.close();
  } else {
    const [word, tone] = await refresh().catch((error) => [`no contact: ${error.message}`, "bad"]);
    Object.assign(byId("link"), { textContent: word, className: `state ${tone}` });
    for (const element of document.querySelectorAll(".age")) element.textContent = age(element.dataset.time);
  }
  setTimeout(poll, POLL);
}

addEventListener("hashchange", showChosen);
addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.key === "Escape") return choose("");
  if (step) inventory.step(step);
  else if (event.key === "/" && event.target !== byId("search")) byId("search").focus();
  else return;
  event.preventDefault();
});
poll();
