// Who calls: on what terms, how it has gone, and what is under way.

import { compact, cost, count, duration, moment, size } from "../core/format.js";
import { useLive } from "../core/live.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { Badge } from "../parts/badge.js";
import { Meter } from "../parts/chart.js";
import { Filtered, Search } from "../parts/filters.js";
import { Card, Empty, Loaded, Page } from "../parts/layout.js";
import { Count, Coverage, OTHER, Others, Periods } from "../parts/period.js";
import { Table } from "../parts/table.js";
import { visible } from "../parts/text.js";

const MOST = 200;
const PERIODS = [
  [1, "s"],
  [60, "min"],
  [3600, "h"],
  [86400, "day"],
];

function name({ caller, terms }) {
  if (caller === OTHER) return html`<${Others} />`;
  return html`
    <a class="name" title="Its calls" href=${href("calls", "", { caller })}>${visible(caller)}</a>
    <small>${visible(terms?.roles.join(", "))}</small>
  `;
}

/** In the shortest period that has a whole call. */
function rate({ calls_per_second: perSecond, burst }) {
  if (!perSecond) return "No rate limit";
  const [seconds, unit] = PERIODS.find(([each]) => each * perSecond > 0.999) ?? PERIODS.at(-1);
  return `${compact(perSecond * seconds)}/${unit}${burst > 1 ? `, burst ${count(burst)}` : ""}`;
}

const turns = ({ terms }) =>
  terms
    ? html`Share ${terms.share}, ${terms.priority}<small>${rate(terms)}</small>
        ${terms.max_result && html`<small>Results up to ${size(terms.max_result)}</small>`}`
    : html`<span class="faint" title="It is not in this bridge's file, and no roles are on record">
        Unknown
      </span>`;

function budget({ budget, terms }) {
  if (!budget) return html`<span class="faint">${terms ? "No budget" : "Budget unknown"}</span>`;
  const { amount, spent, left, renews } = budget;
  const renewal = renews ? `renews ${moment(renews)}` : `per ${duration(budget.period_seconds)}`;
  return html`<div class="usage">
    <span>${cost(spent)} of ${cost(amount)} used</span>
    ${!left && html`<${Badge} level="error">Spent<//>`}
    <${Meter} share=${spent / amount} level=${left ? "" : "error"} />
    <small>${left ? `${cost(left)} left` : "Calls are refused"}, ${renewal}</small>
  </div>`;
}

const counted = (key, style) => (each) => html`<${Count} of=${each[key]} style=${style} />`;
const failed = (each) => html`${counted("failures", "bad")(each)}
  ${each.cancelled > 0 && html`<small>${count(each.cancelled)} cancelled</small>`}`;
const queued = (each) => html`${counted("queued")(each)}
  ${each.in_progress > 0 && html`<small>${count(each.in_progress)} in progress</small>`}`;
const audit = ({ caller }) =>
  caller !== OTHER && html`<a href=${href("audit", "", { caller })}>Audit</a>`;
const COLUMNS = [
  ["Caller", name, "subject"],
  ["Share, priority, rate", turns, "tight terms"],
  ["Budget", budget, "wide"],
  ["Calls", counted("calls"), "number"],
  ["Failed", failed, "number"],
  ["Repeats", counted("repeats"), "number"],
  [
    "Cost",
    (each) => html`<span class=${each.cost ? "" : "faint"}>${cost(each.cost)}</span>`,
    "number",
  ],
  ["Queued", queued, "number"],
  ["Records", audit, "buttons"],
];

export function Callers({ query: { window = "1h", find } }) {
  const callers = useLive("admin/callers", { window, find, limit: MOST }, { every: 5 });
  const empty = find
    ? html`<${Empty} icon="search" title="No caller matches">Try fewer words.<//>`
    : html`<${Empty} icon="callers" title="No caller yet">
        None is configured, and no call was recorded in this period.
      <//>`;
  const draw = ({ callers, matching, total, ...coverage }) => html`
    <${Filtered} by=${["find"]} shown=${matching} total=${total} />
    <${Coverage} ...${coverage} />
    <${Card} flush>
      <${Table} columns=${COLUMNS} rows=${callers} id=${(each) => each.caller} empty=${empty} />
      ${
        matching > callers.length &&
        html`<footer class="more">
          The first ${count(callers.length)} of ${count(matching)}. Search for the others.
        </footer>`
      }
    <//>
  `;
  return html`<${Page} title="Callers" actions=${html`<${Periods} />`}
    about="Each caller's share and budget, and what it has called. The longest queue comes first.">
    <div class="filters"><${Search} label="Name, role or priority" /></div>
    <${Loaded} from=${callers}>${draw}<//>
  <//>`;
}
