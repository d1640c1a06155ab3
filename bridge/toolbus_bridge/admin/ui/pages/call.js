// One call: why it waits or failed, and all that has happened to it.

import { change, path } from "../core/api.js";
import { cost, duration, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { Action } from "../parts/action.js";
import { advice } from "../parts/advice.js";
import { CallState, levelOf } from "../parts/badge.js";
import { InnerCalls } from "../parts/inner-calls.js";
import { Card, Empty, Facts, Loaded, Notice, Page } from "../parts/layout.js";
import { Replay } from "../parts/replay.js";
import { CallLink, ExternalLink, Json, prose, Time, ToolLink, visible } from "../parts/text.js";
import { Timeline } from "../parts/timeline.js";

export function Call({ name: id, query: { ended } }) {
  const live = useLive(path`admin/calls/${id}`, { ended });
  const call = live.data;
  return html`<${Page} title=${call ? `Call of ${call.tool}` : "Call"} above=${["Calls", href("calls")]}
    badge=${call && html`<${CallState} call=${call} />`} about=${html`<span class="id">${visible(call?.id ?? id)}</span>${call?.parent && stepOf(call)}`}
    actions=${call && html`<${Controls} call=${call} />`}>
    <${Loaded} from=${live}>${() => html`<${Story} call=${call} />`}<//>
  <//>`;
}

/** A parent that has left no record has no page to link to. */
const stepOf = ({ parent, parent_tool: tool }) =>
  tool
    ? html`<br />A step of <a href=${href("calls", parent)}>a call of ${visible(tool)}</a>`
    : html`<br />A step of <span class="id">${parent}</span>, of which no record was found`;

function whatBecameOf({
  state,
  cause,
  in_doubt: isInDoubt,
  half_done: isHalfDone,
  can_cancel: isLive,
}) {
  const warning = (text) => ({ level: "warning", text });
  if (isLive) return warning("It has been told to stop, but has not stopped yet.");
  if (state !== "cancelled") return warning(html`It ended first: ${words(state)}. ${prose(cause)}`);
  const said = "The call is cancelled.";
  if (isHalfDone) return warning(prose(cause));
  return isInDoubt ? warning(`${said} It had started, so it may have taken effect.`) : said;
}

function Controls({ call }) {
  const ask = {
    title: `Cancel this call of ${call.tool}?`,
    body: html`<p>Its caller gets an error. If the tool has started, it may still have taken effect.</p>`,
  };

  async function cancel() {
    return whatBecameOf(await change("POST", path`admin/calls/${call.id}/cancel`));
  }

  return html`
    <${ExternalLink} url=${call.trace_url}>Open trace<//>
    ${call.why === "approval" && html`<a class="button primary" href=${href("approvals", call.id)}>Review</a>`}
    ${call.can_cancel && html`<${Action} label="Cancel call" style="danger" ask=${ask} run=${cancel} />`}
    ${call.dead_letter && html`<${Replay} letter=${call} style="primary" />`}
  `;
}

function Story({ call }) {
  const time = (at) => at && html`<${Time} at=${at} />`;
  const id = (text) => text && html`<span class="id">${visible(text)}</span>`;
  const isLive = call.state === "waiting" || call.state === "running";
  const inAudit = href("audit", "", { call_id: call.id });
  const facts = {
    Tool: html`<${ToolLink} name=${call.tool} /> ${call.version}`,
    "Served by":
      call.served_by &&
      call.served_by !== call.tool &&
      html`<${ToolLink} name=${call.served_by} />`,
    Caller: html`<a href=${href("calls", "", { caller: call.caller })}>${visible(call.caller)}</a>`,
    "Replay of": call.replay_of && html`<${CallLink} id=${call.replay_of} />`,
    State: words(call.state),
    "Cancelled by": call.cancelled_by && visible(call.cancelled_by),
    Began: time(call.began),
    [isLive ? "So far" : "Took"]: duration(call.state === "unknown" ? null : call.seconds),
    "Waits until": time(call.until),
    Limit: id(call.limit),
    Deadline: time(call.deadline),
    Cost: call.cost > 0 && cost(call.cost),
    Bridge: id(call.bridge) || (call.can_cancel && "None follows it"),
    Trace: id(call.trace_id),
    Approval: call.approval && html`<${CallLink} page="approvals" id=${call.approval} />`,
    "Dead letter": call.dead_letter && html`<a href=${href("dead", call.id)}>Kept for a replay</a>`,
    Record: call.in_audit && html`<a href=${inAudit}>In the audit log</a>`,
  };
  const isAmiss = call.withheld_by || call.timeline.some(({ what }) => what === "fallback");
  const level = call.state === "succeeded" && isAmiss ? "warning" : levelOf(call);
  const whatToDo = call.advice && advice(call.advice, call.tool);
  const aboutArguments = `Secrets are masked${call.arguments_cut ? ", and long values cut" : ""}`;
  return html`
    ${call.cause && html`<${Notice} level=${level} title=${call.cause}>${whatToDo}<//>`}
    <${InnerCalls} of=${call} />
    <div class="columns uneven">
      <div class="stack">
        <${Card} title="Timeline"><${Timeline} call=${call} /><//>
        <${Card} title="Arguments" aside=${aboutArguments}>
          ${
            call.arguments === null
              ? html`<${Empty}>They are not at hand.<//>`
              : html`<${Json} label="Arguments" value=${call.arguments} />`
          }
        <//>
      </div>
      <${Card} title="Details"><${Facts} facts=${facts} /><//>
    </div>
  `;
}
