import { count } from "../core/format.js";
import { useLive } from "../core/live.js";
import { href, hrefWith, route } from "../core/router.js";
import { html } from "../core/view.js";
import { CallTable } from "../parts/call-table.js";
import { Choices, Filtered, Search, Select } from "../parts/filters.js";
import { Card, Empty, Loaded, Page, Warnings } from "../parts/layout.js";

export const ERROR_KINDS = [
  ...["validation", "permission", "not_found", "transient", "rate_limit", "timeout"],
  ...["unavailable", "failed", "cancelled", "outcome_unknown", "tool_error"],
];
const [USUAL, MOST] = [50, 1000];
const FILTERS = ["find", "state", "kind", "tool", "caller", "worker"];

function More({ limit, children }) {
  const further = hrefWith({ limit: Math.min(limit * 4, MOST) });
  return html`<footer class="more">
    ${children} ${limit < MOST && html`<a class="button" href=${further}>Show more</a>`}
  </footer>`;
}

function UnderWay({ calls, state, limit, which }) {
  const total = state ? calls[state] : calls.waiting + calls.running;
  const isPartial = calls.warnings?.length > 0;
  const none = isPartial
    ? `No call ${which} was found, but this list may be incomplete.`
    : `No call ${which} is ${state || "waiting or running"}.`;
  const of = `${count(calls.live.length)} of ${isPartial ? "at least " : ""}${count(total)}`;
  const aside = isPartial ? "May be incomplete" : "Oldest first";
  return html`<${Card} title="Under way" aside=${aside} flush>
    <${CallTable} calls=${calls.live} empty=${html`<${Empty}>${none}<//>`} />
    ${calls.live.length >= limit && total > limit && html`<${More} limit=${limit}>${of}<//>`}
  <//>`;
}

function Finished({ calls, limit, which }) {
  const where = calls.more ? "among the latest records" : "on record";
  const empty = html`<${Empty}>No call ${which} is ${where}.<//>`;
  const older =
    calls.finished.length >= limit
      ? html`<${More} limit=${limit}>There may be older calls.<//>`
      : html`<footer class="more">
          Only the end of the log was searched.
          <a class="button" href=${href("audit", "", auditFilters())}>Search the audit log</a>
        </footer>`;
  return html`<${Card} title="Finished" aside="Newest first. Successes of risk 0 leave no record." flush>
    <${CallTable} calls=${calls.finished} empty=${empty} />
    ${calls.more && older}
  <//>`;
}

function auditFilters() {
  const { find, tool, caller, kind } = route.value.query;
  return { find, tool, caller, outcome: kind };
}

export function Calls({ query }) {
  const { state, kind, limit = USUAL } = query;
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  const calls = useLive("admin/calls", { ...filters, limit });
  const isLive = state === "waiting" || state === "running";
  const which = FILTERS.some((name) => name !== "state" && query[name]) ? "that matches" : "";
  // A count that lacks a process's answer would pass for the whole.
  const counts = calls.error || calls.data?.warnings?.length ? undefined : calls.data;
  const states = [
    ["", "All"],
    ["waiting", "Waiting", counts?.waiting],
    ["running", "Running", counts?.running],
    ["failed", "Failed"],
    ["succeeded", "Succeeded"],
    ["cancelled", "Cancelled"],
  ];
  const draw = (calls) => html`
    <${Warnings} texts=${calls.warnings} />
    ${(isLive || !(state || kind)) && html`<${UnderWay} ...${{ calls, state, limit, which }} />`}
    ${!isLive && html`<${Finished} ...${{ calls, limit }} which=${state ? "that matches" : which} />`}
  `;
  return html`<${Page} title="Calls" about="On every bridge, each with why it waits or failed.">
    <div class="filters">
      <${Choices} name="state" label="State" choices=${states} />
      <${Search} label="Tool, caller, id or error" />
      <${Select} name="kind" label="Any error" values=${ERROR_KINDS} />
    </div>
    <${Filtered} by=${FILTERS} />
    <${Loaded} from=${calls}>${draw}<//>
  <//>`;
}
