// A state, told three ways at once: by a word, a shape and a colour.

import { words } from "../core/format.js";
import { html } from "../core/view.js";
import { Icon } from "./icon.js";

export const Badge = ({ level, children }) =>
  html`<span class="badge ${level}"><${Icon} name=${level} />${children}</span>`;

export const Health = ({ tool }) => html`<${Badge} level=${tool.level}>${words(tool.health)}<//>`;

const LEVELS = {
  waiting: "waiting",
  running: "active",
  succeeded: "ok",
  failed: "error",
  cancelled: "off",
  unknown: "warning",
};
const WAITS = {
  no_worker: "No worker",
  slots: "No free slot",
  concurrency: "At its limit",
  turn: "Awaits a turn",
  caller_rate: "Caller's rate",
  inner_call: "Awaits a step",
};

/** A cancelled call that has, or may have, taken effect still needs a look. */
export const levelOf = (call) =>
  call.state === "cancelled" && (call.in_doubt || call.half_done)
    ? "warning"
    : (LEVELS[call.state] ?? "off");
export const waitsFor = (why) => WAITS[why] ?? words(why);

/** A call that waits is labelled with the reason, and one that failed with the kind of error. */
export function CallState({ call }) {
  const detail =
    call.state === "failed" && (call.half_done && !call.in_doubt ? "half_done" : call.kind);
  const label = call.why ? waitsFor(call.why) : words(detail || call.state);
  return html`<${Badge} level=${levelOf(call)}>${label}<//>`;
}
