// The first screen: what is wrong now and why, then how things have gone.

import { compact, cost, count, duration, plural } from "../../core/format.js";
import { useLive } from "../../core/live.js";
import { html } from "../../core/view.js";
import { Chart, Meter } from "../../parts/chart.js";
import { Choices } from "../../parts/filters.js";
import { Card, Empty, Loaded, Page } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { ToolLink, visible } from "../../parts/text.js";
import { useTools } from "../tools.js";
import { Attention } from "./attention.js";
import { Figures } from "./figures.js";
import { Matrix } from "./matrix.js";

const WINDOWS = [
  ["15m", "15 min"],
  ["1h", "1 hour"],
  ["24h", "24 hours"],
  ["7d", "7 days"],
];
const MOST_COSTS = 5;

export function Overview({ query }) {
  const tools = useTools();
  const overview = useLive("admin/overview", { window: query.window ?? "1h" }, { every: 5 });
  const windows = html`<${Choices} name="window" label="Period" usual="1h" choices=${WINDOWS} />`;
  const error = overview.error ?? tools.error;
  const data = tools.data && overview.data;
  return html`<${Page} title="Overview" actions=${windows}>
    <${Attention} error=${error} />
    <${Loaded} from=${{ data, error }}>
      ${(history) => html`<${History} ...${history} listed=${tools.data.tools} />`}
    <//>
  <//>`;
}

const History = ({ health, series, step_seconds, tools, busiest, listed, ...costs }) => html`
  <${Figures} ...${health} />
  <${Charts} points=${series} step=${step_seconds} mean=${health.mean_seconds} />
  <div class="columns level">
    <${Matrix} tools=${listed} counts=${tools} />
    <${Busiest} tools=${busiest} />
    <${Costs} title="Cost by tool" costs=${costs.cost_by_tool} name=${(name) => html`<${ToolLink} name=${name} />`} />
    <${Costs} title="Cost by caller" costs=${costs.cost_by_caller} name=${visible} />
    ${costs.budgets?.length > 0 && html`<${Budgets} budgets=${costs.budgets} />`}
  </div>
`;

function Charts({ points, step, mean }) {
  const total = (key) => points.reduce((sum, point) => sum + point[key], 0);
  const counted = (title, key, label, style) => html`
    <${Chart} title=${title} summary=${plural(total(key), "call")} points=${points} format=${compact}
      least=${2} series=${[{ key, label: `${label} per ${duration(step)}`, style }]} />
  `;
  const percentiles = ["p50", "p95", "p99"].map((label) => ({
    key: `${label}_seconds`,
    label,
    style: `line ${label}`,
  }));
  return html`<div class="charts">
    ${counted("Traffic", "calls", "Calls", "bars")}
    ${counted("Failures", "failures", "Failed calls", "bars failures")}
    <${Chart} title="Latency" summary=${mean === null ? "No calls" : `${duration(mean)} on average`}
      points=${points} format=${duration} least=${0.01} series=${percentiles} />
  </div>`;
}

function Busiest({ tools }) {
  const columns = [
    ["Tool", (each) => html`<${ToolLink} name=${each.tool} />`],
    ["Share", (each) => html`<${Meter} share=${each.calls / tools[0].calls} />`, "share minor"],
    ["Calls", (each) => count(each.calls), "number"],
    [
      "Failed",
      (each) => html`<span class=${each.failures ? "bad" : "faint"}>${count(each.failures)}</span>`,
      "number",
    ],
    ["p95", (each) => duration(each.p95_seconds), "number"],
  ];
  return html`<${Card} title="Busiest tools" flush>
    <${Table} columns=${columns} rows=${tools} id=${(each) => each.tool}
      empty=${html`<${Empty}>No call has ended in this period.<//>`} />
  <//>`;
}

function Costs({ title, costs, name }) {
  const total = costs.reduce((sum, each) => sum + each.cost, 0);
  const row = (each) => html`<li key=${each.name}>
    <span>${name(each.name)}</span><b>${cost(each.cost)}</b><${Meter} share=${each.cost / costs[0].cost} />
  </li>`;
  const rest = costs.length - MOST_COSTS;
  return html`<${Card} title=${title} aside=${total > 0 && `${cost(total)} in all`}>
    ${
      costs.length
        ? html`<ol class="costs">${costs.slice(0, MOST_COSTS).map(row)}</ol>`
        : html`<${Empty}>None was reported with <code>ctx.add_cost()</code>.<//>`
    }
    ${rest > 0 && html`<small>and ${count(rest)} more</small>`}
  <//>`;
}

function Budgets({ budgets }) {
  const row = (each) => html`<li key=${each.caller}>
    <span>${visible(each.caller)}</span><b>${cost(each.left)} of ${cost(each.amount)}</b>
    <${Meter} share=${each.left / each.amount} />
  </li>`;
  const rest = budgets.length - MOST_COSTS;
  return html`<${Card} title="Budgets left">
    <ol class="costs">${budgets.slice(0, MOST_COSTS).map(row)}</ol>
    ${rest > 0 && html`<small>and ${count(rest)} more</small>`}
  <//>`;
}
