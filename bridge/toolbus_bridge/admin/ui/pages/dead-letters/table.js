// A page of dead letters, each of which can be ticked.

import { shortId } from "../../core/format.js";
import { html } from "../../core/view.js";
import { Badge } from "../../parts/badge.js";
import { Table } from "../../parts/table.js";
import { CallLink, prose, Time, visible } from "../../parts/text.js";
import { badgesOf, Controls, ReplayLink, toolOf } from "./controls.js";

const doubt = (letter) => (letter.half_done ? "Check before a replay" : "May have taken effect");

const state = (letter) => html`<div class="badges">
  ${badgesOf(letter)}
  ${letter.half_done && html`<${Badge} level="warning">Half done<//>`}
  ${letter.needs_force && html`<${Badge} level="warning">${doubt(letter)}<//>`}
  ${letter.replay && html`<${ReplayLink} replay=${letter.replay} />`}
</div>`;

const NO_EXCERPT = html`<small>Its arguments are too large to show here, or are gone.</small>`;

const call = ({ tool, tool_gone, caller, message, excerpt }) => html`
  ${toolOf({ tool, tool_gone })} <span class="faint">called by ${visible(caller)}</span>
  ${excerpt ? html`<code class="excerpt">${visible(excerpt)}</code>` : NO_EXCERPT}
  <small>${prose(message)}</small>
`;

/** `ticked` is a set of ids, and `onTick` is given the next. */
export function LetterTable({ letters, ticked, onTick, empty }) {
  function tickBox({ id }) {
    const toggle = () => onTick(new Set(ticked.has(id) ? without(id) : [...ticked, id]));
    return html`<label class="tick-box">
      <input type="checkbox" aria-label="Tick ${shortId(id)}" checked=${ticked.has(id)}
        onChange=${toggle} />
    </label>`;
  }

  const without = (id) => [...ticked].filter((each) => each !== id);
  const columns = [
    ["", tickBox, "tight"],
    ["Letter", (each) => html`<${CallLink} page="dead" id=${each.id} />`, "tight"],
    ["Error", state, "tight"],
    ["The call, and what its caller was told", call, "wide"],
    ["Ended", (each) => html`<${Time} at=${each.ended} />`, "number minor"],
    ["Actions", (each) => html`<${Controls} letter=${each} />`, "buttons"],
  ];
  return html`<${Table} columns=${columns} rows=${letters} id=${({ id }) => id} empty=${empty} />`;
}
