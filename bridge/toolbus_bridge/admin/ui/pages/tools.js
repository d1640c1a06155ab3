import { count, duration, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { keywords } from "../core/search.js";
import { html } from "../core/view.js";
import { Cause } from "../parts/advice.js";
import { Health } from "../parts/badge.js";
import { Choices, Filtered, Search } from "../parts/filters.js";
import { Card, Empty, Loaded, Page, Warnings } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { ToolLink } from "../parts/text.js";

const LEVELS = ["error", "warning", "ok", "off"];

const unconfirmed = (tool) =>
  tool.level === "ok" ? { ...tool, level: "warning", health: "unknown" } : tool;

/** A tool that was healthy when the bridge last answered is not known to be so now. */
export function useTools(isAllowed = true) {
  const { data, error } = useLive(isAllowed && "admin/tools", {}, { every: 3 });
  return { data: data && error ? { ...data, tools: data.tools.map(unconfirmed) } : data, error };
}

export const needsAttention = (tool) => tool.level === "error" || tool.level === "warning";

/** Tools with calls stuck in their queues come before others of the same level. */
export const worstFirst = (tools) =>
  tools.toSorted(
    (a, b) =>
      LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level) ||
      (needsAttention(a) && (b.queued > 0) - (a.queued > 0)),
  );

const figure = (number) => html`<span class=${number ? "" : "faint"}>${count(number)}</span>`;
const queued = (tool) =>
  html`${figure(tool.queued)}${tool.queued > 0 && html`<small title="The oldest">${duration(tool.oldest_queued)}</small>`}`;
const why = ({ name, cause, advice }) =>
  html`<${Cause} cause=${cause} advice=${advice} tool=${name} />`;
const COLUMNS = [
  ["Tool", (tool) => html`<${ToolLink} name=${tool.name} />`],
  ["Health", (tool) => html`<${Health} tool=${tool} />`, "tight"],
  ["Why", why, "wide"],
  [
    "Version",
    (tool) => html`${tool.version}${tool.deprecated && html`<small>deprecated</small>`}`,
    "tight minor",
  ],
  ["Workers", (tool) => figure(tool.workers), "number minor"],
  ["In progress", (tool) => figure(tool.in_progress), "number minor"],
  ["Queued", queued, "number"],
];

export function Tools({ query }) {
  function draw({ tools, problems }) {
    const matches = keywords(query.find);
    const named = worstFirst(tools).filter((tool) =>
      matches(tool.name, words(tool.health), tool.cause, tool.version),
    );
    const byHealth = Map.groupBy(named, (tool) => tool.health);
    const choices = [...byHealth].map(([health, alike]) => [health, words(health), alike.length]);
    const rows = query.health ? (byHealth.get(query.health) ?? []) : named;
    const empty = tools.length
      ? html`<${Empty} icon="search" title="No tool matches">Try fewer words, or another health.<//>`
      : html`<${Empty} icon="tools" title="No tool is registered yet">
          Start a worker with <code>toolbus worker tools.py</code>.
        <//>`;
    return html`
      <${Warnings} texts=${problems} />
      <div class="filters">
        <${Search} label="Search tools" />
        <${Choices} name="health" label="Health" choices=${[["", "All", named.length], ...choices]} />
      </div>
      <${Filtered} by=${["find", "health"]} shown=${rows.length} total=${tools.length} />
      <${Card} flush>
        <${Table} columns=${COLUMNS} rows=${rows} id=${(tool) => tool.name} empty=${empty} />
      <//>
    `;
  }

  return html`<${Page} title="Tools" about="Every registered tool, the worst first.">
    <${Loaded} from=${useTools()}>${draw}<//>
  <//>`;
}
