// The period that a page's counts are of, and what those counts lack.

import { count, duration, moment } from "../core/format.js";
import { html } from "../core/view.js";
import { advice } from "./advice.js";
import { Choices } from "./filters.js";
import { Notice } from "./layout.js";

const WINDOWS = [
  ["15m", "15 min"],
  ["1h", "1 hour"],
  ["24h", "24 hours"],
  ["7d", "7 days"],
];

export const Periods = () =>
  html`<${Choices} name="window" label="Period" usual="1h" choices=${WINDOWS} />`;

/** `children` follow the sentence about time that was not recorded. */
export function Coverage({ since, unrecorded_seconds: unrecorded, warnings, children }) {
  const warning = (text) =>
    html`<${Notice} key=${text} level="warning" title="These figures are partial">${advice(text)}<//>`;
  const gap = html`<b>No bridge recorded ${duration(unrecorded)} of that time.</b> ${children}`;
  return html`
    ${warnings.map(warning)}
    <p class="coverage">Counted since ${moment(since)}. ${unrecorded > 0 && gap}</p>
  `;
}

/** The counts put all names beyond their limit under this one, which therefore leads nowhere. */
export const OTHER = "(other)";
export const Others = () =>
  html`<span class="faint" title="There were too many to count each by name">All others</span>`;

/** A count that stands out only if there is something. `style` is its class then. */
export const Count = ({ of, style = "" }) =>
  html`<span class=${of ? style : "faint"}>${count(of)}</span>`;
