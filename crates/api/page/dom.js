// Building elements, and spelling values. Text only ever enters the page as text nodes.

/**
 * @param {string} tag A name with classes, such as `span.muted`.
 * @param {...(Node | string | null | undefined | false)} children
 * @returns {HTMLElement}
 */
export function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes.filter(Boolean));
  element.append(...children.filter((child) => child).map((child) => (child instanceof Node ? child : plain(child))));
  return element;
}

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => document.getElementById(id);

/**
 * Shows the characters that would reorder or hide their neighbours as escapes.
 * @param {string} text
 * @returns {string}
 */
function plain(text) {
  return text.replace(/[^\P{Cc}\n]|[\u202a-\u202e\u2066-\u2069]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);
}

/** @type {(count: number) => string} */
export const number = (count) => count.toLocaleString("en");

/**
 * @param {number} seconds
 * @returns {string}
 */
export function span(seconds) {
  const [unit, size] = [
    ["d", 86400],
    ["h", 3600],
    ["m", 60],
  ].find(([, size]) => seconds >= size * 2) ?? ["s", 1];
  return `${Math.max(0, Math.round(seconds / size))}${unit}`;
}

let skew = 0;

/**
 * Takes the supervisor's clock from a reply, so that ages hold on a browser whose own is wrong.
 * @param {Response} response
 */
export function setClock(response) {
  const difference = Date.parse(response.headers.get("date")) - Date.now();
  skew = Math.abs(difference) > 5000 ? difference : 0;
}

/** @type {(time: string | null) => string} */
export const age = (time) => (time ? span((Date.now() + skew - Date.parse(time)) / 1000) : "");

/**
 * @param {unknown} value
 * @returns {string}
 */
export function spell(value) {
  if (value === null || value === undefined) return "(unset)";
  if (Array.isArray(value))
    return value.map((item) => (typeof item === "object" ? `{ ${spell(item)} }` : item)).join(", ") || "(none)";
  if (typeof value !== "object") return value === "" ? "(empty)" : String(value);
  return (
    Object.entries(value)
      .map(([key, item]) => `${key}=${spell(item)}`)
      .join(", ") || "(none)"
  );
}

const TONES = {
  running: "good",
  available: "good",
  succeeded: "good",
  gone: "bad",
  unreachable: "bad",
  failed: "bad",
  busy: "warn",
  interrupted: "warn",
};

/**
 * A word with a dot in the colour of its meaning.
 * @param {string} word
 * @param {string} [tone]
 * @returns {HTMLElement}
 */
export function state(word, tone = Object.hasOwn(TONES, word) ? TONES[word] : "") {
  return el(`span.state.${tone}`, word);
}

/** @type {(item: any) => string} */
export const owner = (item) => (item.stack ? `${item.stack}/${item.address}` : "");

/** @type {(item: any) => HTMLElement[]} */
export const badges = (item) =>
  [
    ["drifted", "warn"],
    ["stray", "bad"],
    ["stale", "bad"],
    ["protect", ""],
  ]
    .filter(([flag]) => item[flag])
    .map(([flag, tone]) => el(`span.badge.${tone}`, flag === "protect" ? "protected" : flag));

/** @type {(cost: {monthly: number, currency: string} | null) => string} */
export const money = (cost) =>
  cost?.monthly
    ? `${cost.monthly.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })} ${cost.currency}`
    : "";
