// What the tables of workers have in common.

import { count, plural, words } from "../../core/format.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Badge } from "../../parts/badge.js";
import { CallLink, ToolLink, visible } from "../../parts/text.js";

const LEVELS = {
  serving: "ok",
  starting: "waiting",
  draining: "warning",
  present: "ok",
  lost: "error",
};
const [MOST_TOOLS, MOST_CALLS] = [8, 3];

export const named = (id) => html`<span class="id">${visible(id)}</span>`;

/** A worker counts as alive for some seconds after it has frozen or died. */
export function State({ state, isSilent }) {
  if (isSilent && LEVELS[state] === "ok") return html`<${Badge} level="warning">Silent<//>`;
  return html`<${Badge} level=${LEVELS[state] ?? "off"}>${words(state)}<//>`;
}

export function Tools({ names }) {
  const more = names.length - MOST_TOOLS;
  return html`<div class="chips">
    ${names.slice(0, MOST_TOOLS).map((name) => html`<${ToolLink} key=${name} name=${name} />`)}
    ${more > 0 && html`<span class="faint">and ${count(more)} more</span>`}
  </div>`;
}

export function Holds({ worker: { id, holds, calls } }) {
  if (holds === null) return html`<span class="bad">Did not answer</span>`;
  if (!holds) return html`<span class="faint">No calls</span>`;
  const link = (call) => html`<${CallLink} key=${call.id} id=${call.id} />`;
  return html`
    <a href=${href("calls", "", { worker: id })}>${plural(holds, "call")}</a>
    <small class="held">${calls.slice(0, MOST_CALLS).map(link)}</small>
  `;
}
