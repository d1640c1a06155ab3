import { duration } from "../core/format.js";
import { html } from "../core/view.js";
import { CallState } from "./badge.js";
import { Table } from "./table.js";
import { Caller, CallLink, prose, Time, ToolLink } from "./text.js";

const COLUMNS = [
  ["Call", (call) => html`<${CallLink} id=${call.id} />`, "tight"],
  ["State", (call) => html`<${CallState} call=${call} />`, "tight"],
  ["Tool", (call) => html`<${ToolLink} name=${call.tool} />`],
  ["Why", (call) => prose(call.cause), "wide"],
  ["Caller", (call) => html`<${Caller} name=${call.caller} />`, "minor"],
  ["Began", (call) => html`<${Time} at=${call.began} />`, "number minor"],
  ["Time", (call) => duration(call.state === "unknown" ? null : call.seconds), "number"],
];

/** `without` names the columns that the page makes needless. */
export function CallTable({ calls, without = [], empty }) {
  const columns = COLUMNS.filter(([heading]) => !without.includes(heading));
  return html`<${Table} columns=${columns} rows=${calls} id=${(call) => call.id} empty=${empty} />`;
}
