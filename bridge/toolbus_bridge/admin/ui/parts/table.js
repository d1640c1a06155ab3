import { count } from "../core/format.js";
import { html, useState } from "../core/view.js";

const PAGE = 100;

/**
 * `columns` are `[heading, cell, style]`, where `cell` draws one row's value and `style` is a
 * class: `number`, `wide` (takes the spare room), `tight` (never wraps) or `minor` (is left out on
 * a narrow screen). `id` gives a row's key, so that it keeps its element as the rows change.
 */
export function Table({ columns, rows, id, empty }) {
  const [limit, setLimit] = useState(PAGE);
  if (!rows.length) return empty;
  const headings = columns.map(
    ([text, , style]) => html`<th scope="col" class=${style}>${text}</th>`,
  );
  const cells = (row) =>
    columns.map(
      ([text, cell, style]) =>
        html`<td class=${style} data-label=${style?.includes("number") ? text : null}>${cell(row)}</td>`,
    );
  return html`
    <div class="table">
      <table>
        <thead><tr>${headings}</tr></thead>
        <tbody>
          ${rows.slice(0, limit).map((row) => html`<tr key=${id(row)}>${cells(row)}</tr>`)}
        </tbody>
      </table>
    </div>
    ${
      rows.length > limit &&
      html`<footer class="more">
      ${count(limit)} of ${count(rows.length)}
      <button onClick=${() => setLimit(limit + 2 * PAGE)}>Show more</button>
    </footer>`
    }
  `;
}
