// One parameter of a tool, as a control.

import { pretty } from "../../../core/json.js";
import { html } from "../../../core/view.js";
import { visible } from "../../../parts/text.js";

const isNumber = (type) => type === "integer" || type === "number";
const option = (choice) =>
  html`<option value=${pretty(choice)}>${typeof choice === "string" ? choice : pretty(choice)}</option>`;

function Control({ type, choices, usual, ...shared }) {
  const typed = { ...shared, placeholder: usual, spellcheck: false };
  if (choices) {
    return html`<select ...${shared}><option value="">${usual}</option>${choices.map(option)}</select>`;
  }
  if (type === "string") return html`<textarea rows="1" ...${typed} />`;
  if (isNumber(type)) return html`<input inputmode="decimal" ...${typed} />`;
  return html`<textarea class="id" rows="3" ...${typed} />`;
}

export function Field({ text, onText, ...field }) {
  const { name, type, choices, isRequired, isSecret, description, usual } = field;
  const takesJson = !choices && !isNumber(type) && type !== "string";
  return html`<label class="field ${isSecret ? "secret" : ""}">
    <span>${visible(name)} <small>${type}${takesJson && ", as JSON"}${isRequired && ", required"}</small></span>
    <${Control} type=${type} choices=${choices} usual=${usual} value=${text} required=${isRequired}
      onInput=${({ target }) => onText(target.value)} />
    ${description && html`<small>${visible(description)}</small>`}
  </label>`;
}
