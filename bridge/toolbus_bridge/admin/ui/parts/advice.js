// The bridge's advice is written for a terminal too. Here its commands become links.

import { placeOf } from "../core/commands.js";
import { html } from "../core/view.js";
import { prose } from "./text.js";

/** A clause and the command that does it, as in "If it is mended, resume it: `toolbus resume x`". */
const STEP = /((?:[^\s`]*[^\s`.,;:] )*[^\s`]+: )?`(toolbus [^`\n]+)`/g;

/** The clause is the link's text, and the command is left out. */
function step([whole, clause, command], tool) {
  const place = placeOf(command, tool);
  if (!place) return prose(whole);
  return html`<a href=${place}>${prose(clause ? clause.slice(0, -2) : whole)}</a>`;
}

/**
 * Only for sentences of the bridge's own, since a link says that the console recommends it. `tool`
 * is the one that they are about.
 */
export function advice(text = "", tool = "") {
  const parts = [];
  let end = 0;
  for (const found of text.matchAll(STEP)) {
    parts.push(prose(text.slice(end, found.index)), step(found, tool));
    end = found.index + found[0].length;
  }
  return [...parts, prose(text.slice(end))];
}

/** What is the matter, and after it what to do. */
export const Cause = ({ cause, advice: steps, tool }) =>
  html`${prose(cause)} <span class="advice">${advice(steps, tool)}</span>`;
