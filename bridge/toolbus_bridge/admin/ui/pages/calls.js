import { count } from "../core/format.js";
import { useLive } from "../core/live.js";
import { hrefWith } from "../core/router.js";
import { html } from "../core/view.js";
import { CallTable } from "../parts/call-table.js";
import { Choices, Search, Select } from "../parts/filters.js";
import { Card, Empty, Loaded, Page, Warnings } from "../parts/layout.js";

export const ERROR_KINDS = [
  ...["validation", "permission", "not_found", "transient", "rate_limit", "timeout"],
  ...["unavailable", "failed", "cancelled", "outcome_unknown", "tool_error"],
];
const [USUAL, MOST] = [50, 1000];

export function Calls({ query: { state, tool, caller, kind, limit = USUAL } }) {
  const calls = useLive("admin/calls", { state, tool, caller, kind, limit });
  const isLive = state === "waiting" || state === "running";
  const which = state || tool || caller || kind ? "that matches" : "";
  const states = [
    ["", "All"],
    ["waiting", "Waiting", calls.data?.waiting],
    ["running", "Running", calls.data?.running],
    ["failed", "Failed"],
    ["succeeded", "Succeeded"],
    ["cancelled", "Cancelled"],
  ];
  const more = (text) => html`<footer class="more">
    ${text} ${limit < MOST && html`<a class="button" href=${hrefWith({ limit: Math.min(limit * 4, MOST) })}>Show more</a>`}
  </footer>`;

  function underWay(calls) {
    const total = state ? calls[state] : calls.waiting + calls.running;
    return html`<${Card} title="Under way" aside="Oldest first" flush>
      <${CallTable} calls=${calls.live} empty=${html`<${Empty}>No call ${which} is waiting or running.<//>`} />
      ${calls.live.length >= limit && total > limit && more(`${count(limit)} of ${count(total)}`)}
    <//>`;
  }

  const finished = (calls) => html`<${Card} title="Finished" aside="Newest first" flush>
    <${CallTable} calls=${calls.finished} empty=${html`<${Empty}>No call ${which} is on record.<//>`} />
    ${calls.more && more("There may be older calls.")}
  <//>`;

  const draw = (calls) => html`
    <${Warnings} texts=${calls.warnings} />
    ${(isLive || !(state || kind)) && underWay(calls)} ${!isLive && finished(calls)}
  `;
  return html`<${Page} title="Calls" about="On every bridge, each with why it waits or failed.">
    <div class="filters">
      <${Choices} name="state" label="State" choices=${states} />
      <${Search} label="Tool, caller or id" />
      <${Select} name="kind" label="Any error" values=${ERROR_KINDS} />
    </div>
    <${Loaded} from=${calls}>${draw}<//>
  <//>`;
}
