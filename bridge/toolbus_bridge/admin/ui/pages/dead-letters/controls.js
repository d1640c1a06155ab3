// What the list and a letter's own page both show of it, and do with it.

import { change, path } from "../../core/api.js";
import { words } from "../../core/format.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Action } from "../../parts/action.js";
import { Badge } from "../../parts/badge.js";
import { Notice } from "../../parts/layout.js";
import { Replay } from "../../parts/replay.js";
import { ToolLink, visible } from "../../parts/text.js";

const REPLAYS = {
  waiting: ["waiting", "Replay waiting"],
  running: ["active", "Replay running"],
  ended: ["warning", "Replay has ended"],
};

export const kindOf = ({ kind }) =>
  html`<${Badge} level=${kind ? "error" : "ok"}>${words(kind ?? "answered")}<//>`;

/** The kind of a cancelled write says only that its outcome is unknown. */
export const badgesOf = (letter) => html`
  ${letter.cancelled && html`<${Badge} level="off">Cancelled<//>`}
  ${kindOf(letter)}
  ${letter.tool_gone && html`<${Badge} level="off">Its tool is gone<//>`}
`;

export const toolOf = ({ tool, tool_gone: isGone }) =>
  isGone ? html`<span class="name">${visible(tool)}</span>` : html`<${ToolLink} name=${tool} />`;

export const isBeingReplayed = ({ replay }) => Boolean(replay) && replay.state !== "ended";

export function ReplayLink({ replay }) {
  const [level, label] = REPLAYS[replay.state];
  return html`<a href=${href("calls", replay.call)} title="Asked for by ${replay.by}">
    <${Badge} level=${level}>${label}<//>
  </a>`;
}

/** `replay` is one that the drop has met. */
function dropped(replay) {
  if (!replay) return "The dead letter is dropped.";
  if (replay.state === "stopped") return "The dead letter is dropped, and its replay is stopped.";
  const link = html`<a href=${href("calls", replay.call)}>See the replay</a>`;
  const text = html`The dead letter is dropped, but too late to stop its replay. ${link}`;
  return { level: "warning", text };
}

/** `name` is the replay's, for a link to press it. The two callbacks hear of a change. */
export function Controls({ letter, name, onReplayed, onDropped }) {
  const ask = {
    title: html`Drop this call of ${visible(letter.tool)}?`,
    body: html`
      ${
        letter.half_done &&
        html`<${Notice} level="warning" title="It stopped halfway through its steps.">
          Nothing undoes those that ran, and this letter is the reminder.
        <//>`
      }
      ${
        letter.needs_force &&
        !letter.half_done &&
        html`<${Notice} level="warning" title="It may have taken effect.">
          Check whether it did, since this letter is the reminder.
        <//>`
      }
      <p>
        It can never be replayed after that, and a replay that still waits is stopped.
        Its audit record stays.
      </p>
    `,
  };

  async function drop() {
    const { replay } = await change("DELETE", path`admin/dead/${letter.id}`);
    onDropped?.();
    return dropped(replay);
  }

  return html`<div class="actions">
    ${
      !letter.tool_gone &&
      html`<${Replay} letter=${letter} name=${name} isOff=${isBeingReplayed(letter)}
        then=${onReplayed} />`
    }
    <${Action} label="Drop" style="danger" ask=${ask} run=${drop} />
  </div>`;
}
