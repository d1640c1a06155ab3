// The six health figures, and under them the calls that did not succeed.

import { count, duration, percent, plural, words } from "../../core/format.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Figure } from "../../parts/layout.js";

export function Figures(health) {
  const { calls, cancelled } = health;
  const errors = Object.values(health.errors);
  const failures = calls ? errors.reduce((sum, number) => sum + number, 0) : null;
  const ofCalls = (text) => (calls ? text : "no calls recorded");
  const registered = html`<span> / ${count(health.tools_registered)}</span>`;
  const callable = html`${count(health.tools_callable)}${registered}`;
  const besides = cancelled ? `, besides ${count(cancelled)} cancelled` : "";
  return html`<section class="card" aria-label="Health figures">
    <dl class="figures">
      <${Figure} label="Tools callable" value=${callable}>now, of those registered<//>
      <${Figure} label="Success rate" value=${percent(health.success_rate)}>
        ${ofCalls(`of ${plural(calls - cancelled, "call")}${besides}`)}
      <//>
      <${Figure} label="Mean latency" value=${duration(health.mean_seconds)}>
        ${ofCalls("with waits and refusals")}
      <//>
      <${Figure} label="Errors" value=${count(failures)}>
        ${ofCalls(errors.length ? `of ${plural(errors.length, "kind")}` : "of any kind")}
      <//>
      <${Figure} label="On newest version" value=${percent(health.callers_on_newest)}>
        ${ofCalls("of callers")}
      <//>
      <${Figure} label="To deprecated tools" value=${percent(health.deprecated_calls)}>
        ${ofCalls("of calls")}
      <//>
    </dl>
    <${Errors} errors=${Object.entries(health.errors)} />
    <${Besides} ...${health} />
  </section>`;
}

function chip(label, number, to) {
  const text = html`${label} <b>${count(number)}</b>`;
  if (!number) return null;
  return to ? html`<a href=${to}>${text}</a>` : html`<span class="kind">${text}</span>`;
}

const Errors = ({ errors }) =>
  errors.length > 0 &&
  html`<p class="kinds">
    <span>Errors by kind</span>
    ${errors.map(([kind, number]) => chip(words(kind), number, href("calls", "", { kind })))}
    <small>
      Each leads to the calls still on record, which can be fewer: a failure that is not audited is
      remembered only by its bridge, and only for a while.
    </small>
  </p>`;

const Besides = ({ cancelled, repeats, cache_hits: hits, unknown_tool_calls: unknown }) =>
  cancelled + repeats + hits + unknown > 0 &&
  html`<p class="kinds">
    <span>Not in the success rate</span>
    ${chip("Cancelled", cancelled, href("calls", "", { state: "cancelled" }))}
    ${chip("Asked for an unknown tool", unknown)} ${chip("Repeats recognised", repeats)}
    ${chip("Answered from the cache", hits)}
  </p>`;
