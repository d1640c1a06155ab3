// What is wrong now, worst first, each with its cause and what to do.

import { count, plural, words } from "../../core/format.js";
import { useLive } from "../../core/live.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Badge, Health } from "../../parts/badge.js";
import { Icon } from "../../parts/icon.js";
import { prose, ToolLink } from "../../parts/text.js";
import { needsAttention, worstFirst } from "../tools.js";

/** One dead worker can take a thousand tools with it, which must not bury the other faults. */
const MOST_ALIKE = 3;

function headline({ tools, unwell, problems, alerts }) {
  const level = unwell.every((tool) => tool.level === "warning") ? "warning" : "error";
  const verb = unwell.length === 1 ? "needs" : "need";
  if (unwell.length)
    return [level, `${count(unwell.length)} of ${plural(tools.length, "tool")} ${verb} attention`];
  if (alerts.length)
    return ["warning", `${plural(alerts.length, "alert is", "alerts are")} firing`];
  if (problems.length)
    return ["warning", `${plural(problems.length, "problem is", "problems are")} reported`];
  if (!tools.length) return ["off", "No tool is registered yet"];
  if (tools.every((tool) => tool.level === "off")) return ["warning", "No tool can be called"];
  return ["ok", "Nothing needs attention"];
}

export function Attention({ tools, problems, alerts }) {
  const calls = useLive("admin/calls", { state: "waiting", limit: 1 }).data;
  const unwell = worstFirst(tools.filter(needsAttention));
  const untold = problems.filter((text) => !unwell.some((tool) => tool.cause.includes(text)));
  const [level, title] = headline({ tools, unwell, problems, alerts });
  const alike = Map.groupBy(unwell, (tool) => tool.health);
  const firing = Map.groupBy(alerts, (alert) => alert.name);
  return html`<section class="card attention ${level}" aria-label="Right now">
    <header>
      <h2><${Icon} name=${level} />${title}</h2>
      ${calls && tools.length > 0 && html`<${UnderWay} ...${calls} />`}
    </header>
    ${!tools.length && html`<p class="first-step">Start a worker with <code>toolbus worker tools.py</code>, and its tools appear here.</p>`}
    <ul>
      ${[...alike].map(([health, tools]) => html`<${Ailments} key=${health} tools=${tools} />`)}
      ${untold.slice(0, MOST_ALIKE).map((text) => html`<${Problem} key=${text} text=${text} />`)}
      ${
        untold.length > MOST_ALIKE &&
        html`<li class="further"><a href=${href("tools")}>${count(untold.length - MOST_ALIKE)} more problems</a></li>`
      }
    </ul>
    ${
      firing.size > 0 &&
      html`<ul class="alerts" aria-label="Firing alerts">
      ${[...firing].map(([name, alerts]) => html`<${Alert} key=${name} alerts=${alerts} />`)}
    </ul>`
    }
  </section>`;
}

const UnderWay = ({ waiting, running }) => html`<div class="aside">
  <a href=${href("calls", "", { state: "waiting" })}>${plural(waiting, "call")} waiting</a>
  <a href=${href("calls", "", { state: "running" })}>${count(running)} running</a>
</div>`;

function Ailments({ tools }) {
  const { health } = tools[0];
  const rest = tools.length - MOST_ALIKE;
  const row = (tool) => html`<li key=${tool.name}>
    <${Health} tool=${tool} />
    <${ToolLink} name=${tool.name} />
    <p>${prose(tool.cause)} <span class="advice">${prose(tool.advice)}</span></p>
  </li>`;
  return html`
    ${tools.slice(0, MOST_ALIKE).map(row)}
    ${
      rest > 0 &&
      html`<li class="further"><a href=${href("tools", "", { health })}>${words(health)}: ${plural(rest, "more tool")}</a></li>`
    }
  `;
}

const Problem = ({ text }) => html`<li>
  <${Badge} level="warning">Problem<//><a href=${href("workers")}>Workers</a><p>${prose(text)}</p>
</li>`;

const Alert = ({ alerts: [first, ...others] }) => html`<li>
  <${Badge} level="warning">Alert<//>
  <strong>${first.title}</strong>
  <p>
    ${prose(first.summary)}${others.length > 0 && ` It fires for ${plural(others.length, "more tool")}.`}${" "}
    <span class="advice">${prose(first.advice)}</span>
  </p>
</li>`;
