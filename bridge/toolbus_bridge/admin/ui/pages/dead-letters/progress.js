// How a bulk replay or drop is going, and then how it went. The shell draws it over every page.

import { count, plural } from "../../core/format.js";
import { useStore } from "../../core/store.js";
import { html, useEffect, useLayoutEffect, useRef } from "../../core/view.js";
import { Badge } from "../../parts/badge.js";
import { Table } from "../../parts/table.js";
import { CallLink, prose } from "../../parts/text.js";
import { toolOf } from "./controls.js";
import { latestRun } from "./run.js";

const WORDS = {
  replay: { doing: "Replaying", did: "Replayed", bad: "failed again" },
  drop: { doing: "Dropping", did: "Dropped", bad: "failed" },
};

// A replay that has reached its tool takes its letter's place.
const link = ({ letter, call }) =>
  html`<${CallLink} page=${call ? "calls" : "dead"} id=${call ?? letter.id} />`;
const COLUMNS = [
  ["Call", link, "tight"],
  ["Tool", ({ letter }) => toolOf(letter)],
  ["What happened", ({ reason }) => prose(reason ?? "It succeeded."), "wide"],
];

const Entries = ({ level, label, entries, isOpen }) =>
  entries.length > 0 &&
  html`<details open=${isOpen}>
    <summary><${Badge} level=${level}>${count(entries.length)} ${label}<//></summary>
    <${Table} columns=${COLUMNS} rows=${entries} id=${({ letter }) => letter.id} />
  </details>`;

function Skipped({ entries }) {
  const counts = new Map();
  for (const { reason } of entries) counts.set(reason, (counts.get(reason) ?? 0) + 1);
  const line = ([reason, number]) =>
    html`<p><${Badge} level="warning">${count(number)} skipped<//> ${prose(reason)}</p>`;
  return [...counts].map(line);
}

function Panel({ run }) {
  useStore(run);
  const panel = useRef();
  useEffect(() => panel.current.scrollIntoView({ block: "nearest" }), []);
  const { succeeded, failed, skipped, total, stopped, isOver } = run;
  const said = WORDS[run.action];
  const done = succeeded.length + failed.length + skipped.length;
  const title = isOver
    ? `${said.did} ${count(succeeded.length)} of ${plural(total, "dead letter")}`
    : `${said.doing} dead letters: ${count(done)} of ${count(total)}`;
  const state = stopped
    ? `${stopped} ${isOver ? "" : "Those that are under way still end."}`
    : !isOver && "It goes on while you use other pages. Closing this tab or signing out stops it.";
  const stop = () => run.stop("You have stopped it.");
  return html`<section ref=${panel} class="card bulk-run" aria-label="Bulk action">
    <header>
      <h2 aria-live=${isOver ? "polite" : null}>${title}</h2>
      <button aria-disabled=${!isOver && Boolean(stopped)}
        onClick=${isOver ? () => latestRun.set(null) : stop}>${isOver ? "Close" : "Stop"}</button>
    </header>
    <div class="body">
      ${!isOver && html`<progress aria-label="Progress" max=${total} value=${done} />`}
      ${state && html`<p class="faint">${prose(state)}</p>`}
      ${
        run.action === "replay" &&
        html`<${Entries} level="ok" label="succeeded" entries=${succeeded} />`
      }
      <${Entries} level="warning" label="dropped too late" entries=${run.tooLate} isOpen />
      <${Entries} level="error" label=${said.bad} entries=${failed} isOpen=${isOver} />
      <${Skipped} entries=${skipped} />
    </div>
  </section>`;
}

function abandon() {
  latestRun.value?.stop("You have signed out.");
  latestRun.set(null);
}

export function BulkProgress() {
  const run = useStore(latestRun);
  // It must not go on under the name of whoever signs in next.
  useLayoutEffect(() => abandon, []);
  return run && html`<${Panel} key=${run} run=${run} />`;
}
