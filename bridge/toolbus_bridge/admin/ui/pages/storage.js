// Each store's use of its room on the broker.

import { moment, percent, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { advice } from "../parts/advice.js";
import { Badge } from "../parts/badge.js";
import { Meter } from "../parts/chart.js";
import { Card, Facts, Loaded, Notice, Page } from "../parts/layout.js";
import { ToolLink, visible } from "../parts/text.js";

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
const LEVELS = ["error", "warning", "ok", "off"];
const STATES = { ok: "Has room", refusing: "Refusing some", broker_short: "Broker is short" };

function size(bytes) {
  const unit = Math.min(Math.floor(Math.log2(bytes || 1) / 10), UNITS.length - 1);
  return `${(bytes / 1024 ** unit).toFixed(unit && 1)} ${UNITS[unit]}`;
}

function Use({ used, room, level }) {
  if (used === null) return html`<span class="faint">Never measured</span>`;
  if (room === null) return html`${size(used)} <span class="faint">with no known limit</span>`;
  const share = room ? used / room : 1;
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
  const facts = {
    Holds: words(holds),
    "Most from": holders.length > 0 && html`<ul>${holders.map(holder)}</ul>`,
    Why: cause && visible(cause),
    "When full": store.when_full,
    "What to do": (cause || level === "error") && advice(store.advice),
  };
  return html`<${Card} title=${name} aside=${badge}>
    <div class="stack store">
      <${Use} used=${store.used_bytes} room=${store.budget_bytes} level=${level} />
      <${Facts} facts=${facts} />
    </div>
  <//>`;
}

const Stale = ({ measured }) => html`
  <${Notice} level="error" title="The broker could not be read">
    ${measured ? `These figures are from ${moment(measured)}, and may be wrong by now.` : "Nothing is known of its stores."}
  <//>
`;

function draw({ stores, stale, measured, cause, setting, ...broker }) {
  const worstFirst = stores.toSorted((a, b) => LEVELS.indexOf(a.level) - LEVELS.indexOf(b.level));
  const level = cause && (stores.some((each) => each.level === "error") ? "error" : "warning");
  return html`
    ${stale && html`<${Stale} measured=${measured} />`}
    ${cause && html`<${Notice} level=${level} title=${cause}>${advice(broker.advice)}<//>`}
    <${Card} title="The broker" aside=${measured && `Measured at ${moment(measured)}`}>
      <div class="stack store">
        <${Use} used=${broker.stored_bytes} room=${broker.limit_bytes} level=${level} />
        <small>
          With the catalog, and whatever others keep in the account. Its limit is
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
