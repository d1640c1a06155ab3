// A tool as the model sees it.

import { html } from "../../core/view.js";
import { Card, Empty } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { Json, visible } from "../../parts/text.js";
import { parameters } from "./parameters.js";

const COLUMNS = [
  ["Name", (each) => html`<span class="id">${visible(each.name)}</span>`],
  ["Type", (each) => visible(each.type), "tight"],
  [
    "Default",
    (each) => (each.isRequired ? html`<span class="tag">required</span>` : visible(each.usual)),
  ],
  ["Description", (each) => visible(each.description), "wide"],
];

export const Schema = ({ tool }) => html`
  <${Card} title="Description"><p class="written">${visible(tool.description || "It has none.")}</p><//>
  <${Card} title="Parameters" flush>
    <${Table} columns=${COLUMNS} rows=${parameters(tool.input_schema)} id=${(each) => each.name}
      empty=${html`<${Empty}>It names no parameter.<//>`} />
  <//>
  <div class="columns">
    <${Card} title="Input schema"><${Json} label="Input schema" value=${tool.input_schema} /><//>
    <${Card} title="Output schema">
      ${
        tool.output_schema
          ? html`<${Json} label="Output schema" value=${tool.output_schema} />`
          : html`<${Empty}>It declares none.<//>`
      }
    <//>
  </div>
`;
