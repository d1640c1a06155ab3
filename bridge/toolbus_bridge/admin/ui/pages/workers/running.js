// The workers that are alive, with what each serves and holds.

import { change, path } from "../../core/api.js";
import { plural } from "../../core/format.js";
import { keywords } from "../../core/search.js";
import { html } from "../../core/view.js";
import { Action } from "../../parts/action.js";
import { Empty } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { prose, visible } from "../../parts/text.js";
import { Holds, named, State, Tools } from "./cells.js";

const name = ({ id, group }) =>
  html`${named(id)}${group && html`<small>group ${visible(group)}</small>`}`;

function served({ tools, problems, warnings }) {
  const note = (style) => (text) => html`<small class=${style}>${prose(text)}</small>`;
  return html`<${Tools} names=${tools} />${problems.map(note("bad"))}${warnings.map(note(""))}`;
}

function Drain({ worker, workers }) {
  const takesOver = (each) => each !== worker && each.state !== "draining" && each.holds !== null;
  const elsewhere = new Set(workers.filter(takesOver).flatMap((each) => each.tools));
  const stranded = worker.tools.filter((name) => !elsewhere.has(name)).length;
  const ask = {
    title: html`Drain ${visible(worker.id)}?`,
    body: html`
      <p>It takes no new calls, finishes those in hand, and exits.</p>
      ${stranded > 0 && html`<p><b>${plural(stranded, "tool")} will be left without a worker.</b></p>`}
    `,
  };

  async function run() {
    const { confirmed } = await change("POST", path`admin/workers/${worker.id}/drain`);
    if (confirmed) return `${worker.id} is draining.`;
    return {
      level: "warning",
      text: `${worker.id} has not confirmed. It may be frozen or cut off.`,
    };
  }

  const isOff = worker.state === "draining";
  return html`<${Action} label="Drain" style="danger" isOff=${isOff} ask=${ask} run=${run} />`;
}

export function Running({ workers, find }) {
  const state = (each) => html`<${State} state=${each.state} isSilent=${each.holds === null} />`;
  const columns = [
    ["Worker", name, "tight"],
    ["State", state, "tight"],
    ["Holds", (each) => html`<${Holds} worker=${each} />`, "tight"],
    ["Tools", served, "wide"],
    ["Weight", (each) => each.weight, "number minor"],
    ["Action", (each) => html`<${Drain} worker=${each} workers=${workers} />`, "buttons"],
  ];
  const matches = keywords(find);
  const rows = workers.filter(({ id, state, tools }) => matches(id, state, ...tools));
  const empty = workers.length
    ? html`<${Empty} icon="search" title="No running worker matches" />`
    : html`<${Empty} icon="workers" title="No worker is running">
        Start one with <code>toolbus worker tools.py</code>.
      <//>`;
  return html`<${Table} columns=${columns} rows=${rows} id=${(each) => each.id} empty=${empty} />`;
}
