// Between a call's arguments and the text of a form's fields. An empty field is left out.

import { isObject, parse, pretty } from "../../../core/json.js";

const isText = ({ type, choices }) => type === "string" && !choices;

function read(text, what) {
  try {
    return parse(text, { exact: true });
  } catch (error) {
    throw new Error(`${what} is not valid JSON. ${error.message}`);
  }
}

export function fromJson(text) {
  const value = read(text, "This");
  if (!isObject(value)) throw new Error("The arguments must be a JSON object.");
  return value;
}

/** `texts` is a Map by the fields' names. */
export function fromFields(fields, texts) {
  const value = (field, text = texts.get(field.name)) =>
    isText(field) ? text : read(text, field.name);
  const filled = fields.filter(({ name }) => texts.get(name));
  return Object.fromEntries(filled.map((field) => [field.name, value(field)]));
}

/** Refuses arguments that the form would change or lose. */
export function toFields(fields, args) {
  function entry([name, value]) {
    const field = fields.find((each) => each.name === name);
    const text = field && (isText(field) ? value : pretty(value));
    const isChoice = field?.choices?.map(pretty).includes(text) ?? true;
    if (typeof text === "string" && text && isChoice) return [name, text];
    throw new Error(`The form cannot hold this value of ${name}. Stay with JSON, or remove it.`);
  }
  return new Map(Object.entries(args).map(entry));
}
