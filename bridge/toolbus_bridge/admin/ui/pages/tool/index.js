// One tool: how it is, what holds for it, and what an operator can do to it.

import { change, path } from "../../core/api.js";
import { useLive } from "../../core/live.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Action, useLinkedAction } from "../../parts/action.js";
import { advice } from "../../parts/advice.js";
import { Health } from "../../parts/badge.js";
import { Choices } from "../../parts/filters.js";
import { Loaded, Notice, Page } from "../../parts/layout.js";
import { visible } from "../../parts/text.js";
import { confirmed } from "./confirmed.js";
import { Pin } from "./pin.js";
import { Policy } from "./policy.js";
import { Schema } from "./schema.js";
import { Status } from "./status.js";
import { Try } from "./try/index.js";

const TABS = [
  ["status", "Status", Status],
  ["policy", "Policy", Policy],
  ["schema", "Schema", Schema],
  ["pin", "Pin", Pin],
  ["try", "Try it", Try],
];

const isPinned = (tool) => tool.policy.some(({ key, value }) => key === "pinned" && value);

export function Tool({ name, query }) {
  const live = useLive(path`admin/tools/${name}`);
  const tool = live.data;
  const tabs = TABS.filter(([tab]) => tab !== "pin" || (tool && isPinned(tool)));
  const [, , Tab] = tabs.find(([tab]) => tab === query.tab) ?? tabs[0];
  useLinkedAction(Boolean(tool));
  const draw = () => html`
    ${tool.cause && html`<${Notice} level=${tool.level} title=${tool.cause}>${tool.advice && advice(tool.advice, name)}<//>`}
    <${Choices} name="tab" label="Sections" style="tabs" usual="status" choices=${tabs.map((tab) => tab.slice(0, 2))} />
    <${Tab} tool=${tool} />
  `;
  return html`<${Page} title=${name} above=${["Tools", href("tools")]}
    badge=${tool && html`<span class="tag">${tool.version}</span><${Health} tool=${tool} />`}
    about=${tool?.description && html`<span class="clamped">${visible(tool.description)}</span>`}
    actions=${tool && html`<${Controls} tool=${tool} />`}>
    <${Loaded} from=${live}>${draw}<//>
  <//>`;
}

function Forget({ name }) {
  const ask = {
    title: `Forget ${name}?`,
    body: html`<p>
      Its definitions, pause, live limits, self-test reports and consents go. Its pin, dead letters and audit records
      stay. A worker can register it again.
    </p>`,
  };

  async function run() {
    const { is_pinned } = await change("DELETE", path`admin/tools/${name}`);
    location.hash = href("tools");
    return `${name} is forgotten.${is_pinned ? " Its pin stays." : ""}`;
  }

  return html`<${Action} name="forget" label="Forget" style="danger" ask=${ask} run=${run} />`;
}

function EmptyCache({ name }) {
  const ask = {
    title: `Empty the cache of ${name}?`,
    body: html`<p>Its results go, for all callers and on all bridges. The next calls run the tool.</p>`,
  };

  async function run() {
    await change("DELETE", path`admin/tools/${name}/cache`);
    return `The cache of ${name} is empty.`;
  }

  return html`<${Action} name="empty-cache" label="Empty cache" ask=${ask} run=${run} />`;
}

function Controls({ tool: { name, paused, breaker, workers, queued, in_progress, policy } }) {
  const order = (verb, said) => async (query) =>
    confirmed(await change("POST", path`admin/tools/${name}/${verb}`, { query }), said);
  const pause = {
    title: `Pause ${name}?`,
    body: html`
      <p>
        Attempts that run will finish. Other calls stay queued for as long as they may wait, or go to a fallback.
      </p>
      <label class="field">Reason, for other operators
        <input name="reason" maxlength="200" autocomplete="off" />
      </label>
    `,
  };
  const reset = {
    title: `Reset the breaker of ${name}?`,
    body: html`<p>Calls reach the tool again at once, even if what broke it is still broken.</p>`,
  };
  const toggle = paused
    ? {
        name: "resume",
        label: "Resume",
        style: "primary",
        run: order("resume", `${name} runs again.`),
      }
    : { name: "pause", label: "Pause", ask: pause, run: order("pause", `${name} is paused.`) };
  return html`
    ${
      ["open", "half_open"].includes(breaker.state) &&
      html`<${Action} name="reset-breaker" label="Reset breaker" ask=${reset} run=${order("reset-breaker", `The breaker of ${name} is closed.`)} />`
    }
    ${policy.some(({ key, value }) => key === "cache" && value) && html`<${EmptyCache} name=${name} />`}
    <${Action} ...${toggle} />
    ${workers + queued + in_progress === 0 && html`<${Forget} name=${name} />`}
  `;
}
