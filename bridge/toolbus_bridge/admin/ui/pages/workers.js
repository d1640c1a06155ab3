// The workers that are alive, and the heartbeats of all that have been.

import { change, path } from "../core/api.js";
import { count, dayAndMinute, duration, plural, secondsBetween, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { html } from "../core/view.js";
import { Action } from "../parts/action.js";
import { Badge } from "../parts/badge.js";
import { Choices, Search } from "../parts/filters.js";
import { Card, Empty, Loaded, Page } from "../parts/layout.js";
import { Table } from "../parts/table.js";
import { prose, ToolLink, visible } from "../parts/text.js";

const LEVELS = {
  serving: "ok",
  starting: "waiting",
  draining: "warning",
  present: "ok",
  lost: "error",
};
const WINDOWS = [
  ["1h", "1 hour"],
  ["24h", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];
const MOST_TOOLS = 8;
const badge = ({ state }) => html`<${Badge} level=${LEVELS[state] ?? "off"}>${words(state)}<//>`;
const named = (id) => html`<span class="id">${visible(id)}</span>`;

function served({ tools, problems, warnings }) {
  const note = (style) => (text) => html`<small class=${style}>${prose(text)}</small>`;
  return html`
    <div class="chips">
      ${tools.slice(0, MOST_TOOLS).map((name) => html`<${ToolLink} key=${name} name=${name} />`)}
      ${tools.length > MOST_TOOLS && html`<span class="faint">and ${count(tools.length - MOST_TOOLS)} more</span>`}
    </div>
    ${problems.map(note("bad"))}${warnings.map(note(""))}
  `;
}

function Drain({ worker, workers }) {
  const elsewhere = new Set(
    workers.flatMap((each) => (each === worker || each.state === "draining" ? [] : each.tools)),
  );
  const stranded = worker.tools.filter((name) => !elsewhere.has(name));
  const ask = {
    title: html`Drain ${visible(worker.id)}?`,
    body: html`
      <p>It takes no new calls, finishes those in hand, and exits.</p>
      ${stranded.length > 0 && html`<p><b>${plural(stranded.length, "tool")} will be left without a worker.</b></p>`}
    `,
  };

  async function run() {
    const { confirmed } = await change("POST", path`admin/workers/${worker.id}/drain`);
    if (confirmed) return `${worker.id} is draining.`;
    return {
      level: "warning",
      text: `${worker.id} has not confirmed. It may be frozen or cut off.`,
    };
  }

  return html`<${Action} label="Drain" style="danger" isOff=${worker.state === "draining"} ask=${ask} run=${run} />`;
}

function Alive({ workers, find }) {
  const columns = [
    [
      "Worker",
      (each) =>
        html`${named(each.id)}${each.group && html`<small>group ${visible(each.group)}</small>`}`,
      "tight",
    ],
    ["State", badge, "tight"],
    ["Tools", served, "wide"],
    ["Weight", (each) => each.weight, "number minor"],
    ["Action", (each) => html`<${Drain} worker=${each} workers=${workers} />`, "buttons"],
  ];
  const rows = workers.filter(({ id, tools }) =>
    [id, ...tools].some((name) => name.includes(find)),
  );
  const empty = workers.length
    ? html`<${Empty} icon="search" title="No worker matches">It may have left. Its heartbeats are below.<//>`
    : html`<${Empty} icon="workers" title="No worker is running">Start one with <code>toolbus worker tools.py</code>.<//>`;
  return html`<${Table} columns=${columns} rows=${rows} id=${(each) => each.id} empty=${empty} />`;
}

function Heartbeats({ since, until, workers, unwatched, left_out, find }) {
  const share = (seconds) => `${(100 * seconds) / secondsBetween(since, until)}%`;
  const spans = (periods, style, label) =>
    periods.map(
      ({
        start,
        seconds,
      }) => html`<i class=${style} title="${label} for ${duration(seconds)} from ${dayAndMinute(start)}"
      style=${{ left: share(Math.max(0, secondsBetween(since, start))), width: share(seconds) }} />`,
    );
  const strip = ({ present, gaps }) => html`<span class="strip">
    ${spans(unwatched, "unwatched", "Unwatched")}${spans(present, "present", "Present")}${spans(gaps, "gap", "Silent")}
  </span>`;
  const silence = ({ gaps }) =>
    gaps.length
      ? `${count(gaps.length)}, for ${duration(gaps.reduce((sum, gap) => sum + gap.seconds, 0))}`
      : html`<span class="faint">None</span>`;
  const columns = [
    ["Worker", (each) => named(each.worker), "tight"],
    ["State", badge, "tight"],
    [
      html`<span class="ends"><span>${dayAndMinute(since)}</span><span>Now</span></span>`,
      strip,
      "wide",
    ],
    ["Gaps", silence, "number"],
  ];
  const isFound = ({ worker }) => worker.includes(find);
  return html`
    <${Table} columns=${columns} rows=${workers.some(isFound) ? workers.filter(isFound) : workers}
      id=${(each) => each.worker} empty=${html`<${Empty}>No worker was heard in this period.<//>`} />
    ${
      workers.length > 0 &&
      html`<footer class="more legend">
      <span><i class="present" />Present</span><span><i class="gap" />Silent</span>
      <span><i class="unwatched" />No bridge watched</span>
      ${left_out > 0 && html`<span>${plural(left_out, "earlier worker")} not shown</span>`}
    </footer>`
    }
  `;
}

export function Workers({ query: { find = "", window = "1h" } }) {
  const alive = useLive("admin/workers");
  const history = useLive("admin/heartbeats", { window }, { every: 10 });
  const windows = html`<${Choices} name="window" label="Period" usual="1h" choices=${WINDOWS} />`;
  return html`<${Page} title="Workers" about="The processes that run tools."
    actions=${html`<${Search} label="Worker or tool" />`}>
    <${Card} title="Running" flush>
      <${Loaded} from=${alive}>${(data) => html`<${Alive} ...${data} find=${find} />`}<//>
    <//>
    <${Card} title="Heartbeats" aside=${windows} flush>
      <${Loaded} from=${history}>${(data) => html`<${Heartbeats} ...${data} find=${find} />`}<//>
    <//>
  <//>`;
}
