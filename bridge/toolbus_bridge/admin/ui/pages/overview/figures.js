// The six health figures.

import { count, duration, percent, plural, words } from "../../core/format.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Figure } from "../../parts/layout.js";

export function Figures(health) {
  const errors = Object.entries(health.errors);
  const kind = ([kind, number]) =>
    html`<a key=${kind} href=${href("calls", "", { kind })}>${words(kind)} <b>${count(number)}</b></a>`;
  const callable = html`${count(health.tools_callable)}<span> / ${count(health.tools_registered)}</span>`;
  return html`<section class="card" aria-label="Health figures">
    <dl class="figures">
      <${Figure} label="Tools callable" value=${callable}>of those registered<//>
      <${Figure} label="Success rate" value=${percent(health.success_rate)}>of ${plural(health.calls, "call")}<//>
      <${Figure} label="Mean latency" value=${duration(health.mean_seconds)}>waiting included<//>
      <${Figure} label="Errors" value=${count(errors.reduce((sum, [, number]) => sum + number, 0))}>
        ${errors.length ? `of ${plural(errors.length, "kind")}` : "of any kind"}
      <//>
      <${Figure} label="On newest version" value=${percent(health.callers_on_newest)}>of callers<//>
      <${Figure} label="To deprecated tools" value=${percent(health.deprecated_calls)}>of calls<//>
    </dl>
    ${errors.length > 0 && html`<p class="kinds"><span>Errors by kind</span>${errors.map(kind)}</p>`}
  </section>`;
}
