// When each worker was heard, as a strip of time.

import { count, dayAndMinute, duration, plural, secondsBetween } from "../../core/format.js";
import { html } from "../../core/view.js";
import { Empty } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { Holds, named, State } from "./cells.js";

function Strip({ since, until, unwatched, present, gaps }) {
  const share = (seconds) => `${(100 * seconds) / secondsBetween(since, until)}%`;
  const spans = (periods, style, label) =>
    periods.map(({ start, seconds }) => {
      const title = `${label} for ${duration(seconds)} from ${dayAndMinute(start)}`;
      const left = share(Math.max(0, secondsBetween(since, start)));
      return html`<i class=${style} title=${title} style=${{ left, width: share(seconds) }} />`;
    });
  return html`<span class="strip">
    ${spans(unwatched, "unwatched", "Unwatched")}
    ${spans(present, "present", "Present")}
    ${spans(gaps, "gap", "Silent")}
  </span>`;
}

function silences({ gaps, state }) {
  // The silence of a lost worker has not ended, so it is not among its gaps.
  if (state === "lost") return html`<span class="bad">Still silent</span>`;
  if (!gaps.length) return html`<span class="faint">None</span>`;
  return `${count(gaps.length)}, for ${duration(gaps.reduce((sum, gap) => sum + gap.seconds, 0))}`;
}

const Legend = ({ leftOut }) => html`<footer class="more legend">
  <span><i class="present" />Present</span><span><i class="gap" />Silent</span>
  <span><i class="unwatched" />No bridge watched</span>
  ${leftOut > 0 && html`<span>${plural(leftOut, "earlier worker")} not shown</span>`}
</footer>`;

export function Heartbeats({ since, until, workers, unwatched, left_out, alive = [], find }) {
  const byId = new Map(alive.map((each) => [each.id, each]));

  function state({ worker, state }) {
    const now = byId.get(worker);
    return html`
      <${State} state=${state} isSilent=${now?.holds === null} />
      ${state === "draining" && now && html`<div class="holds"><${Holds} worker=${now} /></div>`}
    `;
  }

  const ends = html`<span class="ends"><span>${dayAndMinute(since)}</span><span>Now</span></span>`;
  const columns = [
    ["Worker", (each) => named(each.worker), "tight"],
    ["State", state, "tight"],
    [ends, (each) => html`<${Strip} ...${{ ...each, since, until, unwatched }} />`, "wide"],
    ["Gaps", silences, "number"],
  ];
  const empty = html`<${Empty}>No worker ${find && "that matches "}was heard in this period.<//>`;
  return html`
    <${Table} columns=${columns} rows=${workers} id=${(each) => each.worker} empty=${empty} />
    ${workers.length > 0 && html`<${Legend} leftOut=${left_out} />`}
  `;
}
