// Each store's use of its room on the broker.

import { moment, percent, size, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { advice } from "../parts/advice.js";
import { Badge } from "../parts/badge.js";
import { Meter } from "../parts/chart.js";
import { Card, Facts, Loaded, Notice, Page } from "../parts/layout.js";
import { ToolLink, visible } from "../parts/text.js";

const LEVELS = ["error", "warning", "ok", "off"];
const STATES = { ok: "Has room", refusing: "Refusing some", broker_short: "Broker is short" };

function Use({ used, room, level }) {
  if (used === null) return html`<span class="faint">Never measured</span>`;
  if (!room) {
    const lack = room === null ? "no known limit" : "no room left for it";
    return html`<p>${size(used)} <span class="faint">with ${lack}</span></p>`;
  }
  const share = used / room;
  return html`<div class="usage">
    <span>${size(used)} of ${size(room)}</span><b>${percent(share)}</b>
    <${Meter} share=${share} level=${level} />
  </div>`;
}

const holder = ({ tool, caller, bytes, refused }) => html`<li key=${`${tool} ${caller}`}>
  <${ToolLink} name=${tool} /> by${" "}
  <a class="name" href=${href("callers", "", { find: caller })}>${visible(caller)}</a>
  <span class="faint">, about ${size(bytes)}</span>
  ${refused && html` <${Badge} level="error">Refused<//>`}
</li>`;

function Store({ name, holds, state, level, holders, cause, ...store }) {
  const badge = html`<${Badge} level=${level}>${STATES[state] ?? words(state)}<//>`;
  const isCrowdedOut = state === "crowded_out";
  const room = isCrowdedOut ? 0 : store.budget_bytes;
  const facts = {
    Holds: words(holds),
    "Most from": holders.length > 0 && html`<ul>${holders.map(holder)}</ul>`,
    Why: isCrowdedOut ? "Something else fills the broker." : cause && visible(cause),
    "When full": store.when_full,
    "What to do": (cause || level === "error") && advice(store.advice),
  };
  return html`<${Card} title=${name} aside=${badge}>
    <div class="stack store">
      <${Use} used=${store.used_bytes} room=${room} level=${level} />
      <${Facts} facts=${facts} />
    </div>
  <//>`;
}

const Stale = ({ measured }) => html`
  <${Notice} level="error" title="The broker could not be read">
    ${measured ? `These figures are from ${moment(measured)}, and may be wrong by now.` : "Nothing is known of its stores."}
  <//>
`;

function draw({ stores, stale, measured, cause, setting, others_bytes: others, ...broker }) {
  const worstFirst = stores.toSorted((a, b) => LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level));
  const level = cause && (stores.some((each) => each.level === "error") ? "error" : "warning");
  return html`
    ${stale && html`<${Stale} measured=${measured} />`}
    ${cause && html`<${Notice} level=${level} title=${cause}>${advice(broker.advice)}<//>`}
    <${Card} title="The broker" aside=${measured && `Measured at ${moment(measured)}`}>
      <div class="stack store">
        <${Use} used=${broker.stored_bytes} room=${broker.limit_bytes} level=${level} />
        <small>
          ${others > 0 && `Of that, the catalog and others' streams take about ${size(others)}. `}
          Its limit is
          the broker's <code>${setting}</code>, of which each store below gets a part.
        </small>
      </div>
    <//>
    <div class="columns level">
      ${worstFirst.map((store) => html`<${Store} key=${store.name} ...${store} />`)}
    </div>
  `;
}

export const Storage = () => html`
  <${Page} title="Storage" about="What calls leave on the broker, and the room that is left for it.">
    <${Loaded} from=${useLive("admin/storage", {}, { every: 5 })}>${draw}<//>
  <//>
`;
