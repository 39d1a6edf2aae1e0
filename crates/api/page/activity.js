// Applies that are under way, and what has happened lately.

import { byId, el, number, state } from "./dom.js";

/** The feed keeps this many lines, one for each resource or subject. */
const KEPT = 100;

const DOING = {
  create: "creating",
  update: "updating",
  delete: "deleting",
  adopt: "adopting",
  release: "releasing",
  wait: "awaiting",
  drain: "draining",
};
const DONE = {
  create: "created",
  update: "updated",
  delete: "deleted",
  adopt: "adopted",
  release: "released",
  wait: "as declared",
  drain: "drained",
};

/** For each event: a word, its tone and a detail. Without a word, the line keeps the one that it has. */
const TELL = {
  started: (event) => [DOING[event.action], "busy", ""],
  step: (event) => [null, "busy", event.step],
  waiting: (event) => [null, "busy", event.reason],
  retrying: (event) => [null, "warn", event.reason],
  warning: (event) => [event.run ? null : "warning", "warn", event.message],
  succeeded: (event) => [DONE[event.action], "good", `in ${event.seconds.toFixed(1)}s`],
  failed: (event) => ["failed", "bad", event.reason],
  skipped: (event) => ["skipped", "warn", event.reason],
  interrupted: () => ["interrupted", "warn", ""],
  drifted: (event) => ["drifted", "warn", event.fields.map((field) => field.path.join(".")).join(", ") || "its mark"],
  vanished: () => ["vanished", "bad", ""],
  drift_ended: () => ["drift ended", "good", ""],
  provider_stale: (event) => ["stale", "bad", event.reason],
  provider_recovered: () => ["recovered", "good", ""],
  actor_panicked: (event) => ["restarted", "bad", event.cause],
  decided: (event) => ["decided", "busy", event.reason],
  logged: (event) => [event.run ? null : event.severity, event.severity === "info" ? "busy" : "warn", event.message],
  reconfigured: () => ["reloaded", "good", ""],
};

export class Activity {
  /** By subject, oldest first. */
  lines = new Map();

  /** @param {any[]} operations Newest first. */
  recall(operations) {
    const live = [...this.lines];
    this.lines.clear();
    for (const { stack, address, action, state, error, started, finished } of operations.toReversed()) {
      const [word, tone] = { succeeded: [DONE[action], "good"], running: [DOING[action], "busy"] }[state] ?? [
        state,
        "bad",
      ];
      this.put(`${stack}/${address}`, { word, tone, detail: error ?? "", time: finished ?? started });
    }
    for (const [subject, line] of live) {
      if (!(this.lines.get(subject)?.time >= line.time)) this.put(subject, line);
    }
    this.draw();
  }

  /** @param {any} event */
  hear(event) {
    if (!Object.hasOwn(TELL, event.event)) return;
    const subject = event.address
      ? `${event.stack}/${event.address}`
      : (event.provider ?? event.actor ?? event.stack ?? "supervisor");
    const [word, tone, detail] = TELL[event.event](event);
    this.put(subject, { word: word ?? this.lines.get(subject)?.word ?? "working", tone, detail, time: event.time });
    this.frame ??= requestAnimationFrame(() => this.draw());
  }

  /** @type {(subject: string, line: object) => void} */
  put(subject, line) {
    this.lines.delete(subject);
    this.lines.set(subject, line);
    if (this.lines.size > KEPT) this.lines.delete(this.lines.keys().next().value);
  }

  draw() {
    this.frame = null;
    const line = ([subject, { word, tone, detail, time }]) =>
      el(
        "li",
        el("time.muted", new Date(time).toLocaleTimeString("en-GB")),
        el("strong", subject),
        state(word, tone),
        detail && el("p.muted", detail),
      );
    const lines = [...this.lines].reverse().map(line);
    byId("feed").replaceChildren(...(lines.length > 0 ? lines : [el("li.muted", "Nothing has happened yet.")]));
  }

  /** @param {any[]} applies */
  showApplies(applies) {
    const bar = ({ stack, cause, planned, operations_ended: ended, error }) => {
      const total = planned ? Object.values(planned).reduce((sum, count) => sum + count, planned.replace) : 0;
      const progress = Object.assign(el("progress"), total > 0 ? { max: total, value: ended } : {});
      const verb = { resume: "Resuming", revert: "Reverting" }[cause] ?? "Applying";
      return el(
        "div.apply",
        el(
          "div.title",
          el("strong", `${verb} ${stack}`),
          el("span.muted", total > 0 && `${number(ended)} of ${number(total)}`),
        ),
        progress,
        error && el("p.muted", error),
      );
    };
    byId("applies").replaceChildren(
      ...applies.filter((apply) => ["waiting", "running"].includes(apply.state)).map(bar),
    );
  }
}
