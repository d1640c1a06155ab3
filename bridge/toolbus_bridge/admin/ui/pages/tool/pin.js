// How a pinned tool's definition has changed, for an operator to read and accept.

import { change, path } from "../../core/api.js";
import { useLive } from "../../core/live.js";
import { html } from "../../core/view.js";
import { Action } from "../../parts/action.js";
import { Card, Empty, Loaded } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { Time, visible } from "../../parts/text.js";

const STYLES = { "+": "added", "-": "removed" };
const ACCEPTED = [
  ["Version", (each) => each.version, "tight"],
  ["Checksum", (each) => html`<span class="id">${each.checksum}</span>`, "wide"],
  ["By", (each) => visible(each.by ?? "Pinned at first sight"), "tight"],
  ["When", (each) => html`<${Time} at=${each.at} />`, "number"],
];

const Diff = ({
  lines,
}) => html`<pre class="json diff" tabindex="0" role="group" aria-label="Changes">
  ${lines.map((line) => html`<span class=${STYLES[line[0]]}>${visible(line)}</span>`)}
</pre>`;

function Change({ name, version, against, checksum, diff }) {
  // The definition can change again meanwhile, so the question repeats what is being accepted.
  const ask = {
    title: `Accept this definition of ${name}?`,
    body: html`<p>Models will read it, and the tool is offered again.</p><${Diff} lines=${diff} />`,
  };

  async function run() {
    await change("POST", path`admin/pins/${name}/accept`, { query: { checksum } });
    return `The new definition of ${name} is accepted.`;
  }

  const title = `Version ${version}, ${against ? `against the pin of ${against}` : "which is new"}`;
  const accept = html`<${Action} label="Accept" style="primary" ask=${ask} run=${run} />`;
  return html`<${Card} title=${title} aside=${accept}><${Diff} lines=${diff} /><//>`;
}

export function Pin({ tool: { name } }) {
  const draw = ({ accepted, changes }) => html`
    ${changes.map((each) => html`<${Change} key=${each.checksum} name=${name} ...${each} />`)}
    ${!changes.length && html`<${Card}><${Empty} icon="approvals">No change waits to be accepted.<//><//>`}
    <${Card} title="Accepted" flush>
      <${Table} columns=${ACCEPTED} rows=${accepted} id=${(each) => each.checksum} />
    <//>
  `;
  return html`<${Loaded} from=${useLive(path`admin/pins/${name}`, {}, { every: 5 })}>${draw}<//>`;
}
