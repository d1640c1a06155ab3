import { duration } from "../core/format.js";
import { html } from "../core/view.js";
import { CallState } from "./badge.js";
import { Table } from "./table.js";
import { Caller, CallLink, prose, Time, ToolLink } from "./text.js";

/** An inner call is set in below its parent. */
const nested = ({ id, depth }) =>
  depth
    ? html`<span class="nested" style=${{ "--depth": depth }}>
        <span role="img" aria-label="Inner call, at depth ${depth}" /><${CallLink} id=${id} />
      </span>`
    : html`<${CallLink} id=${id} />`;

/** `isImplied` says that the page is about the call's parent. */
const why = (isImplied) => (call) => [
  prose(call.cause),
  call.parent &&
    !(call.depth || isImplied) &&
    html`<small>A step of <${CallLink} id=${call.parent} /></small>`,
];

const columnsOf = (areInner) => [
  ["Call", nested, "tight"],
  ["State", (call) => html`<${CallState} call=${call} />`, "tight"],
  ["Tool", (call) => html`<${ToolLink} name=${call.tool} />`],
  ["Why", why(areInner), "wide"],
  ["Caller", (call) => html`<${Caller} name=${call.caller} />`, "minor"],
  ["Began", (call) => html`<${Time} at=${call.began} />`, "number minor"],
  ["Time", (call) => duration(call.state === "unknown" ? null : call.seconds), "number"],
];

/** `without` names the columns that the page makes needless. */
export function CallTable({ calls, without = [], areInner, empty }) {
  const columns = columnsOf(areInner).filter(([heading]) => !without.includes(heading));
  return html`<${Table} columns=${columns} rows=${calls} id=${(call) => call.id} empty=${empty} />`;
}
