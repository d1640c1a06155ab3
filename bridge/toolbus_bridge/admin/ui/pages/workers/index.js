// The workers that are alive, those that were lost, and the heartbeats of all that have been.

import { refresh, useLive } from "../../core/live.js";
import { html, useEffect, useRef } from "../../core/view.js";
import { ExplainedProblems } from "../../parts/evidence.js";
import { Choices, Filtered, Search } from "../../parts/filters.js";
import { Card, Loaded, Page } from "../../parts/layout.js";
import { Heartbeats } from "./heartbeats.js";
import { Lost } from "./lost.js";
import { Running } from "./running.js";

const WINDOWS = [
  ["1h", "1 hour"],
  ["24h", "24 hours"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];

/** The history is asked for seldom, and must not contradict the workers above it meanwhile. */
function useRefreshOnChange(workers) {
  const states = workers?.map(({ id, state }) => `${id} ${state}`).join();
  const before = useRef(states);
  useEffect(() => {
    if (before.current !== undefined) refresh();
    before.current = states;
  }, [states]);
}

export function Workers({ query: { find = "", window = "1h" } }) {
  const alive = useLive("admin/workers");
  const history = useLive("admin/heartbeats", { window, find }, { every: 10 });
  const workers = alive.data?.workers;
  useRefreshOnChange(workers);
  const windows = html`<${Choices} name="window" label="Period" usual="1h" choices=${WINDOWS} />`;
  return html`<${Page} title="Workers" about="The processes that run tools.">
    <div class="filters"><${Search} label="Search workers" /></div>
    <${Filtered} by=${["find"]} />
    ${history.data?.lost.length > 0 && html`<${Lost} ...${history.data} />`}
    <${Card} title="Running" flush>
      <${Loaded} from=${alive}>${(data) => html`<${Running} ...${data} find=${find} />`}<//>
    <//>
    <${ExplainedProblems} />
    <${Card} title="Heartbeats" aside=${windows} flush>
      <${Loaded} from=${history}>
        ${(data) => html`<${Heartbeats} ...${data} alive=${workers} find=${find} />`}
      <//>
    <//>
  <//>`;
}
