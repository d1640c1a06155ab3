// All that has happened to a call, with what each fault left behind.

import { duration, secondsBetween } from "../core/format.js";
import { html } from "../core/view.js";
import { levelOf } from "./badge.js";
import { Evidence } from "./evidence.js";
import { Icon } from "./icon.js";
import { prose, visible } from "./text.js";

/** An event's colour, and its shape. */
const LOOKS = {
  began: ["off", "calls"],
  hook: ["off", "audit"],
  fallback: ["warning", "fallback"],
  waiting: ["waiting", "waiting"],
  cancelled: ["off", "close"],
  gap: ["off", "off"],
};

function look(event, call) {
  if (LOOKS[event.what]) return LOOKS[event.what];
  const last = call.timeline.findLast((each) => each.what === "attempt");
  const wasStopped = call.state === "cancelled" && /^(cancelled|outcome_unknown)$/.test(event.kind);
  const isUnderWay = call.can_cancel && event === last && !event.kind;
  if (event.what === "ended" || wasStopped) return [levelOf(call), levelOf(call)];
  const level = (isUnderWay && "active") || (event.kind ? "error" : "ok");
  return [level, level];
}

/** Each attempt has a bar that places it in the whole call, so that the waits show as gaps. */
export function Timeline({ call }) {
  const share = (part) => `${Math.min(100, (100 * part) / (call.seconds || 1))}%`;

  const run = ({ seconds, worker }, offset) => html`
    <span class="track" aria-hidden="true">
      <i style=${{ marginLeft: share(offset), width: share(seconds) }} />
    </span>
    <small>
      ${seconds === null ? "Not timed" : duration(seconds)}${worker && html` on ${visible(worker)}`}
    </small>
  `;

  function step(event, at) {
    const [level, icon] = look(event, call);
    const offset = Math.max(0, secondsBetween(call.began, event.time));
    return html`<li key=${at} class=${level}>
      <time datetime=${event.time} title=${event.time}>+${duration(offset)}</time>
      <${Icon} name=${icon} />
      <div>
        <p>${prose(event.text)}</p>
        ${event.what === "attempt" && run(event, offset)}
        <${Evidence} of=${event.evidence} />
      </div>
    </li>`;
  }

  return html`<ol class="timeline">${call.timeline.map(step)}</ol>`;
}
