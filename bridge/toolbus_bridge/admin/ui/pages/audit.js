import { plural, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { hrefWith } from "../core/router.js";
import { html, useState } from "../core/view.js";
import { Badge } from "../parts/badge.js";
import { Dialog } from "../parts/dialog.js";
import { Search, Select } from "../parts/filters.js";
import { Card, Empty, Loaded, Page } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { Caller, CallLink, Json, prose, Time, ToolLink, visible } from "../parts/text.js";
import { ERROR_KINDS } from "./calls.js";

const KINDS = [
  "call",
  "start",
  "refusal",
  "summary",
  "turned_away",
  "action",
  "dropped",
  "unreadable",
];
const AGES = {
  "15m": "Last 15 minutes",
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
};

function outcomeOf({ outcome }) {
  const level = { success: "ok", answered: "ok", cancelled: "off" }[outcome] ?? "error";
  return outcome && html`<${Badge} level=${level}>${words(outcome)}<//>`;
}

const subjectOf = ({ action, tool }) =>
  action ? visible(action) : tool && html`<${ToolLink} name=${tool} />`;

function detailOf({ kind, count, message, arguments: given }) {
  if (kind === "summary") return plural(count, "call");
  if (message) return html`<span class="clamped">${prose(message)}</span>`;
  return html`<span class="clamped id faint">${visible(JSON.stringify(given))}</span>`;
}

export function Audit({ query: { caller, tool, call_id, kind, outcome, since, cursor } }) {
  const page = useLive(
    "admin/audit",
    { caller, tool, call_id, kind, outcome, since, cursor, limit: 50 },
    { every: 5 },
  );
  const [opened, setOpened] = useState();
  const columns = [
    [
      "Time",
      (each) =>
        html`<button class="link" title="Show the whole record" onClick=${() => setOpened(each)}><${Time} at=${each.time} /></button>`,
      "tight",
    ],
    ["Kind", (each) => words(each.kind), "tight"],
    ["Caller", (each) => html`<${Caller} name=${each.caller} />`],
    ["Tool or action", subjectOf],
    ["Outcome", outcomeOf, "tight"],
    ["Detail", detailOf, "wide minor"],
    ["Call", (each) => each.call_id && html`<${CallLink} id=${each.call_id} />`, "tight minor"],
  ];
  const draw = ({ records, more, cursor: next }) => html`<${Card} flush>
    <${Table} columns=${columns} rows=${records} id=${(each) => [each.bridge, each.number, each.time].join()}
      empty=${html`<${Empty} icon="audit" title="No records">
        ${more ? "None in this part of the log matches. Older ones may." : "Calls, refusals and operators' actions that match appear here."}
      <//>`} />
    ${
      (more || cursor) &&
      html`<footer class="more">
      ${cursor && html`<a class="button" href=${hrefWith({ cursor: "" })}>Newest</a>`}
      ${more && html`<a class="button" href=${hrefWith({ cursor: next })}>Older</a>`}
    </footer>`
    }
  <//>`;
  return html`<${Page} title="Audit log" about="Who did what, the newest first. Secrets are masked.">
    <div class="filters">
      <${Search} label="Caller, tool or id" />
      <${Select} name="kind" label="Any kind" values=${KINDS} />
      <${Select} name="outcome" label="Any outcome" values=${["success", ...ERROR_KINDS]} />
      <${Select} name="since" label="Any time" values=${Object.keys(AGES)} say=${(age) => AGES[age]} />
    </div>
    <${Loaded} from=${page}>${draw}<//>
    ${
      opened &&
      html`<${Dialog} label="Audit record" onClose=${() => setOpened(null)}>
      <h2>Audit record</h2>
      <${Json} label="Record" value=${opened} />
      <footer><button autofocus onClick=${() => setOpened(null)}>Close</button></footer>
    <//>`
    }
  <//>`;
}
