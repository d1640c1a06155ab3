// The audit log: who did what, and what came of it.

import { moment, words } from "../../core/format.js";
import { useLive } from "../../core/live.js";
import { hrefWith } from "../../core/router.js";
import { html, useState } from "../../core/view.js";
import { Dialog } from "../../parts/dialog.js";
import { Filtered, Search, Select, Since } from "../../parts/filters.js";
import { Card, Empty, Loaded, Notice, Page } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { Caller, Json, Time } from "../../parts/text.js";
import { ERROR_KINDS } from "../calls.js";
import { useTools } from "../tools.js";
import { Detail, Subject } from "./detail.js";
import { callPages, IdLink } from "./links.js";
import { Outcome } from "./outcome.js";

const KINDS = [
  ...["call", "start", "refusal", "hook", "summary", "turned_away", "action", "result"],
  ...["dropped", "unreadable"],
];
const OUTCOMES = ["success", "done", "refused", ...ERROR_KINDS];
const FILTERS = ["find", "caller", "tool", "call_id", "kind", "outcome", "since", "until"];

export function Audit({ query }) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  const page = useLive(
    "admin/audit",
    { ...filters, cursor: query.cursor, limit: 50 },
    { every: 5 },
  );
  const [opened, open] = useState();
  const draw = (data) => html`<${Records} ...${data} isFirst=${!query.cursor} open=${open} />`;
  return html`<${Page} title="Audit log" about="Who did what, the newest first. Secrets are masked.">
    <div class="filters">
      <${Search} label="Search records" />
      <${Select} name="kind" label="Any kind" values=${KINDS} />
      <${Select} name="outcome" label="Any outcome" values=${OUTCOMES} />
      <${Since} />
    </div>
    <${Filtered} by=${FILTERS} />
    <${Loaded} from=${page}>${draw}<//>
    ${opened && html`<${Whole} record=${opened} close=${() => open(null)} />`}
  <//>`;
}

/** A result is left out where the row of its action says the same. */
function withoutEchoes(records) {
  const key = (each, number) => [each.bridge, number, each.outcome].join();
  const actions = records.filter((each) => each.kind === "action");
  const told = new Set(actions.map((each) => key(each, each.number)));
  return records.filter((each) => !(each.action_number && told.has(key(each, each.action_number))));
}

function Records({ records, more, cursor, stopped_at, isFirst, open }) {
  const tools = new Set(useTools().data?.tools.map((each) => each.name));
  const calls = callPages(records);
  const time = (each) => html`<button class="link" title="Show the whole record"
    onClick=${() => open(each)}><${Time} at=${each.time} /></button>`;
  const columns = [
    ["Time", time, "tight"],
    ["Kind", (each) => words(each.kind), "tight minor"],
    ["Caller", (each) => each.caller && html`<${Caller} name=${each.caller} />`],
    ["What", (each) => html`<${Subject} record=${each} tools=${tools} />`],
    ["Outcome", (each) => html`<${Outcome} record=${each} />`, "tight"],
    ["Detail", (each) => html`<${Detail} record=${each} calls=${calls} />`, "wide"],
    ["Id", (each) => html`<${IdLink} record=${each} calls=${calls} />`, "tight"],
  ];
  const id = (each) => [each.bridge, each.number, each.time].join();
  const empty = html`<${Empty} icon="audit" title=${more ? "None found so far" : "No records"}>
    ${!more && "Calls, refusals and operators' actions that match appear here."}
  <//>`;
  const stopped = html`<${Notice} level="warning"
    title=${`The search has read back only to ${moment(stopped_at)}.`}>
    Older records may match too. <a href=${hrefWith({ cursor })}>Search further back.</a>
  <//>`;
  const pages = html`<footer class="more">
    ${!isFirst && html`<a class="button" href=${hrefWith({})}>Newest</a>`}
    ${more && html`<a class="button" href=${hrefWith({ cursor })}>Older</a>`}
  </footer>`;
  return html`
    ${stopped_at && stopped}
    <${Card} flush>
      <${Table} columns=${columns} rows=${withoutEchoes(records)} id=${id} empty=${empty} />
      ${(more || !isFirst) && pages}
    <//>
  `;
}

const Whole = ({ record, close }) => html`<${Dialog} label="Audit record" onClose=${close}>
  <h2>Audit record</h2>
  <${Json} label="Record" value=${record} />
  <footer><button autofocus onClick=${close}>Close</button></footer>
<//>`;
