// The report of a tool's last self-test, and a way to run it again.

import { change, path } from "../../core/api.js";
import { duration, moment, words } from "../../core/format.js";
import { html } from "../../core/view.js";
import { Action } from "../../parts/action.js";
import { Badge } from "../../parts/badge.js";
import { Card, Empty } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { prose, visible } from "../../parts/text.js";

const LEVELS = { passed: "ok", failed: "error", blocked: "warning" };
const badge = ({ status }) => html`<${Badge} level=${LEVELS[status]}>${words(status)}<//>`;
const described = (each) =>
  html`${visible(each.case)}${each.detail && html`<small>${prose(each.detail)}</small>`}`;
const COLUMNS = [
  ["Result", badge, "tight"],
  ["Case", described, "wide"],
  ["Time", (each) => duration(each.seconds), "number"],
];

function Run({ name, read_only: isReadOnly }) {
  const ask = {
    title: `Test ${name}?`,
    body: html`<p>Its examples run as real calls. ${!isReadOnly && html`<b>It is not read-only.</b>`}</p>`,
  };

  async function run() {
    const query = { side_effects: !isReadOnly };
    const { report } = await change("POST", path`admin/checks/${name}`, { query });
    const said = report.status === "blocked" ? "could not reach it" : report.status;
    return { level: LEVELS[report.status], text: `The self-test of ${name} ${said}.` };
  }

  return html`<${Action} name="check" label="Run test" ask=${ask} run=${run} />`;
}

export function SelfTest({ tool }) {
  const report = tool.self_test;
  const last = report && html`${visible(report.by)}, ${moment(report.at)} ${badge(report)}`;
  return html`<${Card} title="Self-test" aside=${html`${last}<${Run} ...${tool} />`} flush>
    <${Table} columns=${COLUMNS} rows=${report?.findings ?? []} id=${(each) => each.case}
      empty=${html`<${Empty}>None has run. A self-test needs the tool to have examples.<//>`} />
  <//>`;
}
