// The bridge's verdict: what is wrong now, worst first, each with its cause and what to do.

import { count, plural, words } from "../../core/format.js";
import { useLive } from "../../core/live.js";
import { href } from "../../core/router.js";
import { html, useState } from "../../core/view.js";
import { Cause } from "../../parts/advice.js";
import { Badge } from "../../parts/badge.js";
import { Icon } from "../../parts/icon.js";
import { Loading } from "../../parts/layout.js";
import { ToolLink, visible } from "../../parts/text.js";
import { tone, useVerdict } from "../../parts/verdict.js";
import { ForgetTools } from "./forget-tools.js";

/** A fault can touch a thousand tools, which must not bury the other faults. */
const MOST_ALIKE = 3;
const MOST_NAMES = 20;

export function Attention({ error }) {
  const verdict = useVerdict({ error });
  const calls = useLive("admin/calls", { state: "waiting", limit: 1 });
  if (!verdict) return html`<${Loading} />`;
  const { level, headline, findings } = verdict;
  const alerts = findings.filter((each) => each.kind === "alert");
  const others = findings.filter((each) => each.kind !== "alert");
  const isCounted = calls.data && !calls.error && level !== "off";
  return html`<section class="card attention ${tone(level)}" aria-label="Right now">
    <header>
      <h2><${Icon} name=${tone(level)} />${headline}</h2>
      ${isCounted && html`<${UnderWay} ...${calls.data} />`}
    </header>
    <ul>${grouped(others, (each) => each.kind)}</ul>
    ${
      alerts.length > 0 &&
      html`<ul class="alerts" aria-label="Firing alerts">
        ${grouped(alerts, (each) => each.title)}
      </ul>`
    }
  </section>`;
}

const UnderWay = ({ waiting, running }) => html`<div class="aside">
  <a href=${href("calls", "", { state: "waiting" })}>${plural(waiting, "call")} waiting</a>
  <a href=${href("calls", "", { state: "running" })}>${count(running)} running</a>
</div>`;

const grouped = (findings, by) =>
  [...Map.groupBy(findings, by)].map(
    ([key, alike]) => html`<${Alike} key=${key} findings=${alike} />`,
  );

function Alike({ findings }) {
  const [isOpen, setOpen] = useState(false);
  const shown = isOpen ? findings : findings.slice(0, MOST_ALIKE);
  const rest = findings.length - shown.length;
  return html`
    ${shown.map((each) => html`<${Finding} ...${each} />`)}
    ${
      rest > 0 &&
      html`<li class="further">
        <button type="button" onClick=${() => setOpen(true)}>Show ${count(rest)} more</button>
      </li>`
    }
  `;
}

function Finding({ kind, level, title, cause, advice, tools, can_forget }) {
  const isGroup = tools.length > 1;
  const subject =
    tools[0] === title
      ? html`<${ToolLink} name=${title} />`
      : html`<strong>${visible(title)}</strong>`;
  return html`<li>
    <${Badge} level=${tone(level)}>${words(kind)}<//>
    ${subject}
    <div class="finding">
      <p><${Cause} cause=${cause} advice=${advice} tool=${tools[0]} /></p>
      ${isGroup && html`<${Names} tools=${tools} health=${kind} />`}
      ${isGroup && can_forget && html`<${ForgetTools} tools=${tools} />`}
    </div>
  </li>`;
}

function Names({ tools, health }) {
  const rest = tools.length - MOST_NAMES;
  return html`<p class="names">
    ${tools.slice(0, MOST_NAMES).map((name) => html`<${ToolLink} key=${name} name=${name} />`)}
    ${rest > 0 && html`<a href=${href("tools", "", { health })}>and ${count(rest)} more</a>`}
  </p>`;
}
