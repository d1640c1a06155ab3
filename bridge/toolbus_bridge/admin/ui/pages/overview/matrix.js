// Every tool at a glance: tiles with names while they fit, and small squares beyond that.

import { count, plural, words } from "../../core/format.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Icon } from "../../parts/icon.js";
import { Card, Empty } from "../../parts/layout.js";

const MOST_NAMED = 36;
const LEGEND = { ok: "healthy", warning: "to watch", error: "broken", off: "out of use" };

export function Matrix({ tools, counts }) {
  const calls = new Map(counts.map((each) => [each.tool, each.calls]));
  const isDense = tools.length > MOST_NAMED;
  const levels = Object.groupBy(tools, (tool) => tool.level);

  function cell({ name, level, health }) {
    const says = `${name}: ${words(health)}, ${plural(calls.get(name) ?? 0, "call")}`;
    // Nobody wants to tab through a thousand squares. The jump box reaches each tool by name.
    return html`<a key=${name} class="${level} ${calls.get(name) ? "" : "idle"}" href=${href("tools", name)}
      title=${says} aria-label=${says} tabindex=${isDense ? -1 : null}>
      ${!(isDense && level === "ok") && html`<${Icon} name=${level} />`}${!isDense && html`<span>${name}</span>`}
    </a>`;
  }

  const legend = Object.entries(LEGEND).map(
    ([level, label]) =>
      levels[level] &&
      html`<span class=${level}><${Icon} name=${level} />${count(levels[level].length)} ${label}</span>`,
  );
  return html`<${Card} title="Tool health" aside=${legend}>
    ${
      tools.length
        ? html`<div class="matrix ${isDense ? "dense" : "named"}">${tools.map(cell)}</div>`
        : html`<${Empty}>Each tool gets a tile here.<//>`
    }
    ${isDense && html`<small>A plain square is a healthy tool, and is pale if it had no call in this period.</small>`}
  <//>`;
}
