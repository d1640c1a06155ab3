// One dead letter, with its attempts and all of its arguments.

import { path } from "../../core/api.js";
import { duration } from "../../core/format.js";
import { useLive } from "../../core/live.js";
import { href, route } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Evidence } from "../../parts/evidence.js";
import { InnerCalls } from "../../parts/inner-calls.js";
import { Card, Empty, Facts, Loaded, Notice, Page } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { CallLink, Json, prose, Time, visible } from "../../parts/text.js";
import { badgesOf, Controls, kindOf, ReplayLink, toolOf } from "./controls.js";

const happened = ({ tool, reason, worker, evidence }) => html`
  ${visible(tool)} ${prose(reason)}<small>on ${visible(worker)}</small>
  <${Evidence} of=${evidence} />
`;

const ATTEMPT_COLUMNS = [
  ["Began", (each) => html`<${Time} at=${each.started} />`, "tight"],
  ["Error", kindOf, "tight"],
  ["What happened", happened, "wide"],
  ["Time", (each) => duration(each.seconds), "number"],
];

const factsOf = ({ id, tool, tool_gone, caller, ended, replay }) => ({
  Tool: toolOf({ tool, tool_gone }),
  Caller: visible(caller),
  Ended: html`<${Time} at=${ended} />`,
  Call: html`<${CallLink} id=${id} />`,
  Replay: replay && html`<${ReplayLink} replay=${replay} /> by ${visible(replay.by)}`,
});

const draw = (letter) => html`
  <${Notice} level="error" title=${letter.message}>
    ${letter.half_done && !letter.needs_force && "Nothing was undone. A replay goes on where it stopped."}
  <//>
  ${
    letter.tool_gone &&
    html`<${Notice} level="warning" title="It cannot be replayed, since its tool is gone.">
      Start a worker that offers the tool again, or drop the letter.
    <//>`
  }
  ${
    letter.needs_force &&
    html`<${Notice} level="warning" title="A replay could repeat an effect.">
      ${letter.half_done && html`${prose(letter.doubt)} `}Look in the system that the tool acts on first.
    <//>`
  }
  <${InnerCalls} of=${letter} />
  <div class="columns uneven">
    <div class="stack">
      <${Card} title="Attempts" flush>
        <${Table} columns=${ATTEMPT_COLUMNS} rows=${letter.attempts} id=${(each) => each.started}
          empty=${html`<${Empty}>The tool never started.<//>`} />
      <//>
      <${Card} title="Arguments" aside="Secrets are masked">
        <${Json} label="Arguments" value=${letter.arguments} />
      <//>
    </div>
    <${Card} title="Details"><${Facts} facts=${factsOf(letter)} /><//>
  </div>
`;

const Gone = ({ id }) => html`<${Card} flush>
  <${Empty} icon="dead" title="There is no such dead letter">
    A letter goes when it is replayed or dropped, expires, or has to make room.${" "}
    <a href=${href("audit", "", { find: id })}>Look it up in the audit log</a>, or${" "}
    <a href=${href("dead")}>see the other letters</a>.
  <//>
<//>`;

export function DeadLetter({ name: id }) {
  // Only its replay changes, and its arguments can be large.
  const live = useLive(path`admin/dead/${id}`, {}, { every: 60 });
  const status = useLive(path`admin/dead/${id}/replay`);
  const isGone = [live, status].some(({ error }) => error?.status === 404);
  const letter = !isGone && live.data && { ...live.data, ...status.data };

  // A replay can take long, and by its end the operator may be somewhere else.
  function leaveFor(address) {
    if (route.value.page === "dead" && route.value.name === id) location.replace(address);
  }

  const actions =
    letter &&
    html`<${Controls} letter=${letter} name="replay" onDropped=${() => leaveFor(href("dead"))}
      onReplayed=${(call) => leaveFor(call.error ? href("calls", call.id) : href("dead"))} />`;
  return html`<${Page} title="Dead letter" above=${["Dead letters", href("dead")]}
    badge=${letter && badgesOf(letter)} actions=${actions}
    about=${html`<span class="id">${visible(live.data?.id ?? id)}</span>`}>
    ${isGone ? html`<${Gone} id=${id} />` : html`<${Loaded} from=${live}>${() => draw(letter)}<//>`}
  <//>`;
}
