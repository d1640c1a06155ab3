// One call: why it waits or failed, and all that has happened to it.

import { change, path } from "../core/api.js";
import { cost, duration, secondsBetween, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { Action } from "../parts/action.js";
import { CallState, levelOf } from "../parts/badge.js";
import { Icon } from "../parts/icon.js";
import { Card, Empty, Facts, Loaded, Notice, Page } from "../parts/layout.js";
import { Replay } from "../parts/replay.js";
import { ExternalLink, Json, prose, Time, ToolLink, visible } from "../parts/text.js";

export function Call({ name: id, query: { ended } }) {
  const live = useLive(path`admin/calls/${id}`, { ended });
  const call = live.data;
  return html`<${Page} title=${call ? `Call of ${call.tool}` : "Call"} above=${["Calls", href("calls")]}
    badge=${call && html`<${CallState} call=${call} />`} about=${html`<span class="id">${visible(call?.id ?? id)}</span>`}
    actions=${call && html`<${Controls} call=${call} />`}>
    <${Loaded} from=${live}>${() => html`<${Story} call=${call} />`}<//>
  <//>`;
}

function Controls({ call }) {
  const ask = {
    title: `Cancel this call of ${call.tool}?`,
    body: html`<p>Its caller gets an error. If the tool has started, it may still have taken effect.</p>`,
  };

  async function cancel() {
    const { state, cause } = await change("POST", path`admin/calls/${call.id}/cancel`);
    if (state === "cancelled") return "The call is cancelled.";
    return { level: "warning", text: html`${words(state)}: ${prose(cause)}` };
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
  const facts = {
    Tool: html`<${ToolLink} name=${call.tool} /> ${call.version}`,
    "Served by":
      call.served_by &&
      call.served_by !== call.tool &&
      html`<${ToolLink} name=${call.served_by} />`,
    Caller: html`<a href=${href("calls", "", { caller: call.caller })}>${visible(call.caller)}</a>`,
    State: words(call.state),
    Began: time(call.began),
    [isLive ? "So far" : "Took"]: duration(call.seconds),
    "Waits until": time(call.until),
    Limit: id(call.limit),
    Deadline: time(call.deadline),
    Cost: call.cost > 0 && cost(call.cost),
    Bridge: id(call.bridge),
    Trace: id(call.trace_id),
    Record: html`<a href=${href("audit", "", { call_id: call.id })}>In the audit log</a>`,
  };
  return html`
    ${call.cause && html`<${Notice} level=${levelOf(call)} title=${call.cause}>${call.advice && prose(call.advice)}<//>`}
    <div class="columns uneven">
      <div class="stack">
        <${Card} title="Timeline"><${Timeline} call=${call} /><//>
        <${Card} title="Arguments" aside="Secrets are masked">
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

/** Its colour, and its shape. */
function look({ what, kind }, isRunning) {
  if (what === "fallback") return ["warning", "fallback"];
  if (what === "began") return ["off", "calls"];
  const level =
    (what === "waiting" && "waiting") || (kind && "error") || (isRunning ? "active" : "ok");
  return [level, level];
}

/** Each attempt has a bar that places it in the whole call, so that the waits show as gaps. */
function Timeline({ call: { timeline, began, seconds, state } }) {
  const share = (part) => `${Math.min(100, (100 * part) / (seconds || 1))}%`;

  function step(event, at) {
    const [level, icon] = look(event, state === "running" && at === timeline.length - 1);
    const offset = Math.max(0, secondsBetween(began, event.time));
    return html`<li key=${at} class=${level}>
      <time datetime=${event.time} title=${event.time}>+${duration(offset)}</time>
      <${Icon} name=${icon} />
      <div>
        <p>${prose(event.text)}</p>
        ${
          event.what === "attempt" &&
          html`<span class="track" aria-hidden="true"><i style=${{ marginLeft: share(offset), width: share(event.seconds) }} /></span>
          <small>${duration(event.seconds)}${event.worker && html` on ${visible(event.worker)}`}</small>`
        }
      </div>
    </li>`;
  }

  return html`<ol class="timeline">${timeline.map(step)}</ol>`;
}
