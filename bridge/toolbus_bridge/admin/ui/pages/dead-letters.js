// Calls that ended without an answer, and are kept so that they can be sent again.

import { change, path } from "../core/api.js";
import { count, duration, words } from "../core/format.js";
import { useLive } from "../core/live.js";
import { href, hrefWith } from "../core/router.js";
import { html } from "../core/view.js";
import { Action } from "../parts/action.js";
import { Badge } from "../parts/badge.js";
import { Search } from "../parts/filters.js";
import { Card, Empty, Facts, Loaded, Notice, Page, Warnings } from "../parts/layout.js";
import { Replay } from "../parts/replay.js";
import { Table } from "../parts/table.js";
import { CallLink, Json, prose, Time, ToolLink, visible } from "../parts/text.js";

const [USUAL, MOST] = [100, 1000];
const kindOf = ({ kind }) =>
  html`<${Badge} level=${kind ? "error" : "ok"}>${words(kind ?? "answered")}<//>`;

export const useDeadLetters = (limit, isAllowed = true) =>
  useLive(isAllowed && "admin/dead", { limit }, { every: 5 });

function Controls({ letter, then }) {
  const ask = {
    title: `Drop this call of ${letter.tool}?`,
    body: html`<p>It can never be replayed after that. Its audit record stays.</p>`,
  };

  async function drop() {
    await change("DELETE", path`admin/dead/${letter.id}`);
    then?.();
    return "The dead letter is dropped.";
  }

  return html`<div class="actions">
    <${Replay} letter=${letter} then=${then} /><${Action} label="Drop" style="danger" ask=${ask} run=${drop} />
  </div>`;
}

const told = ({ tool, caller, message }) =>
  html`<${ToolLink} name=${tool} /> <span class="faint">called by ${visible(caller)}</span><p>${prose(message)}</p>`;
const COLUMNS = [
  ["Letter", (each) => html`<${CallLink} page="dead" id=${each.id} />`, "tight"],
  ["Error", kindOf, "tight"],
  ["The call, and what its caller was told", told, "wide"],
  ["Ended", (each) => html`<${Time} at=${each.ended} />`, "number minor"],
  ["Actions", (each) => html`<${Controls} letter=${each} />`, "buttons"],
];

export function DeadLetters({ query: { find = "", limit } }) {
  function draw({ dead_letters: letters, unreadable }) {
    const isFound = (each) =>
      [each.tool, each.caller, each.message].some((text) => text.includes(find));
    const empty = letters.length
      ? html`<${Empty} icon="search" title="No dead letter matches">Try fewer words.<//>`
      : html`<${Empty} icon="dead" title="No dead letters">Calls that the bus gives up on are kept here.<//>`;
    return html`
      <${Warnings} texts=${unreadable} />
      <${Card} flush>
        <${Table} columns=${COLUMNS} rows=${letters.filter(isFound)} id=${(each) => each.id} empty=${empty} />
        ${
          letters.length >= (limit ?? USUAL) &&
          html`<footer class="more">
          Only the newest ${count(letters.length)} were read.
          ${letters.length < MOST && html`<a class="button" href=${hrefWith({ limit: MOST })}>Read more</a>`}
        </footer>`
        }
      <//>
    `;
  }

  return html`<${Page} title="Dead letters" about="Calls that the bus gave up on, the newest first."
    actions=${html`<${Search} label="Tool, caller or error" />`}>
    <${Loaded} from=${useDeadLetters(limit)}>${draw}<//>
  <//>`;
}

const ATTEMPT_COLUMNS = [
  ["Began", (each) => html`<${Time} at=${each.started} />`, "tight"],
  ["Error", kindOf, "tight"],
  [
    "What happened",
    (each) => html`${each.tool} ${prose(each.reason)}<small>on ${visible(each.worker)}</small>`,
    "wide",
  ],
  ["Time", (each) => duration(each.seconds), "number"],
];

export function DeadLetter({ name: id }) {
  // A letter never changes, and its arguments can be large.
  const live = useLive(path`admin/dead/${id}`, {}, { every: 60 });
  const letter = live.data;
  const toList = () => location.assign(href("dead"));
  const facts = () => ({
    Tool: html`<${ToolLink} name=${letter.tool} />`,
    Caller: visible(letter.caller),
    Ended: html`<${Time} at=${letter.ended} />`,
    Call: html`<${CallLink} id=${letter.id} />`,
  });
  const draw = () => html`
    <${Notice} level="error" title=${letter.message} />
    <div class="columns uneven">
      <div class="stack">
        <${Card} title="Attempts" flush>
          <${Table} columns=${ATTEMPT_COLUMNS} rows=${letter.attempts} id=${(each) => each.started}
            empty=${html`<${Empty}>The tool never started.<//>`} />
        <//>
        <${Card} title="Arguments" aside="Secrets are masked"><${Json} label="Arguments" value=${letter.arguments} /><//>
      </div>
      <${Card} title="Details"><${Facts} facts=${facts()} /><//>
    </div>
  `;
  return html`<${Page} title="Dead letter" above=${["Dead letters", href("dead")]} badge=${letter && kindOf(letter)}
    about=${html`<span class="id">${visible(letter?.id ?? id)}</span>`} actions=${letter && html`<${Controls} letter=${letter} then=${toList} />`}>
    <${Loaded} from=${live}>${draw}<//>
  <//>`;
}
