// The workers that fell silent. Among the heartbeats they would sink below all that live.

import { dayAndMinute, duration, secondsBetween } from "../../core/format.js";
import { html } from "../../core/view.js";
import { Card } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { named, State, Tools } from "./cells.js";

const served = ({ tools }) =>
  tools.length ? html`<${Tools} names=${tools} />` : html`<span class="faint">Not known</span>`;

export function Lost({ lost, since, until }) {
  const ago = ({ last_heard: at }) =>
    html`<time datetime=${at} title=${at}>${duration(secondsBetween(at, until))} ago</time>`;
  const columns = [
    ["Worker", (each) => named(each.worker), "tight"],
    ["State", () => html`<${State} state="lost" />`, "tight"],
    ["Served", served, "wide"],
    ["Last heard", ago, "number"],
  ];
  return html`<${Card} title="Lost" aside="Since ${dayAndMinute(since)}" flush>
    <${Table} columns=${columns} rows=${lost} id=${(each) => each.worker} />
  <//>`;
}
