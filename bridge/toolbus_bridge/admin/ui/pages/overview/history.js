// The lower half of the overview: how things have gone in the chosen period.

import { compact, cost, count, duration, plural } from "../../core/format.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Chart, Meter } from "../../parts/chart.js";
import { Card, Empty } from "../../parts/layout.js";
import { Count, Coverage, OTHER, Others } from "../../parts/period.js";
import { Table } from "../../parts/table.js";
import { ToolLink, visible } from "../../parts/text.js";
import { Figures } from "./figures.js";
import { Matrix } from "./matrix.js";

const MOST_COSTS = 5;

const tool = (name) => (name === OTHER ? html`<${Others} />` : html`<${ToolLink} name=${name} />`);
const caller = (name) =>
  name === OTHER
    ? html`<${Others} />`
    : html`<a class="name" href=${href("callers", "", { find: name })}>${visible(name)}</a>`;

/** Takes the fields of `/admin/overview`, and the `listed` tools. */
export const History = ({ since, health, series, step_seconds, listed, ...counts }) => html`
  <${Coverage} since=${since} ...${health}>The charts shade it.<//>
  <${Figures} ...${health} />
  <${Charts} points=${series} step=${step_seconds} mean=${health.mean_seconds} />
  <div class="columns level">
    <${Matrix} tools=${listed} counts=${counts.tools} />
    <${Busiest} tools=${counts.busiest} />
    <${Costs} title="Cost by tool" costs=${counts.cost_by_tool} name=${tool} />
    <${Costs} title="Cost by caller" costs=${counts.cost_by_caller} name=${caller} />
    ${counts.budgets.length > 0 && html`<${Budgets} budgets=${counts.budgets} />`}
  </div>
`;

function Charts({ points, step, mean }) {
  const total = (key) => points.reduce((sum, point) => sum + point[key], 0);
  const chart = (title, summary, series, format = compact, least = 2) => html`
    <${Chart} title=${title} summary=${total("calls") ? summary : "No calls recorded"}
      points=${points} step=${step} series=${series} format=${format} least=${least} />
  `;
  const calls = { key: "calls", label: `Calls per ${duration(step)}`, style: "bars" };
  const unsuccessful = [
    { key: "failures", label: `Failed per ${duration(step)}`, style: "bars failures" },
    { key: "cancelled", label: "Cancelled", style: "bars cancelled" },
  ];
  const mark = points.some((point) => point.rough) ? "~" : "";
  const percentiles = ["p50", "p95", "p99"].map((name) => ({
    key: `${name}_seconds`,
    label: mark + name,
    style: `line ${name}`,
  }));
  return html`<div class="charts">
    ${chart("Traffic", plural(total("calls"), "call"), [calls])}
    ${chart("Failures", plural(total("failures"), "call"), unsuccessful)}
    ${chart("Latency", `${duration(mean)} on average`, percentiles, duration, 0.01)}
  </div>`;
}

function Busiest({ tools }) {
  const counted = (key, style) => (each) => html`<${Count} of=${each[key]} style=${style} />`;
  const columns = [
    ["Tool", (each) => tool(each.tool)],
    ["Calls", (each) => count(each.calls), "number"],
    ["Failed", counted("failures", "bad"), "number"],
    ["Cancelled", counted("cancelled"), "number minor"],
    ["Repeats", counted("repeats"), "number minor"],
    ["Cached", counted("cache_hits"), "number minor"],
    ["p95", (each) => (each.rough ? "~" : "") + duration(each.p95_seconds), "number"],
    ["Slowest", (each) => duration(each.slowest_seconds), "number minor"],
  ];
  // A column of zeros would only crowd the others.
  const has = { Cancelled: "cancelled", Repeats: "repeats", Cached: "cache_hits" };
  const used = columns.filter(([name]) => !has[name] || tools.some((each) => each[has[name]]));
  return html`<${Card} title="Busiest tools" flush>
    <${Table} columns=${used} rows=${tools} id=${(each) => each.tool}
      empty=${html`<${Empty}>No call was recorded in this period.<//>`} />
  <//>`;
}

const More = ({ than }) =>
  than.length > MOST_COSTS && html`<small>and ${count(than.length - MOST_COSTS)} more</small>`;

function Costs({ title, costs, name }) {
  const total = costs.reduce((sum, each) => sum + each.cost, 0);
  const row = (each) => html`<li key=${each.name}>
    <span>${name(each.name)}</span><b>${cost(each.cost)}</b>
    <${Meter} share=${each.cost / costs[0].cost} />
  </li>`;
  return html`<${Card} title=${title} aside=${total > 0 && `${cost(total)} in all`}>
    ${
      costs.length
        ? html`<ol class="costs">${costs.slice(0, MOST_COSTS).map(row)}</ol>`
        : html`<${Empty}>None was reported with <code>ctx.add_cost()</code>.<//>`
    }
    <${More} than=${costs} />
  <//>`;
}

function Budgets({ budgets }) {
  const row = (each) => html`<li key=${each.caller}>
    <span>${caller(each.caller)}</span>
    <b class=${each.left ? "" : "bad"}>${cost(each.left)} of ${cost(each.amount)}</b>
    <${Meter} share=${each.left / each.amount} />
  </li>`;
  return html`<${Card} title="Budgets left" aside=${html`<a href=${href("callers")}>All callers</a>`}>
    <ol class="costs">${budgets.slice(0, MOST_COSTS).map(row)}</ol>
    <${More} than=${budgets} />
  <//>`;
}
