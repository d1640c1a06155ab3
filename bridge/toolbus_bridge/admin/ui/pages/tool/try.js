// A form, built from a tool's schema, that makes a real call.

import { duration, plural } from "../../core/format.js";
import { pretty } from "../../core/json.js";
import { aboutCall, callTool, textOf } from "../../core/mcp.js";
import { session } from "../../core/session.js";
import { html, useState } from "../../core/view.js";
import { CallState } from "../../parts/badge.js";
import { Card, Empty, Facts, Notice } from "../../parts/layout.js";
import { confirm } from "../../parts/question.js";
import { CallLink, Json, visible } from "../../parts/text.js";
import { fromFields, fromJson, toFields } from "./arguments.js";
import { parameters } from "./parameters.js";

const mayCall = (tool, args) =>
  tool.read_only ||
  confirm({
    label: "Call",
    title: `Call ${tool.name}?`,
    body: html`<p>It is not read-only, and this is a real call.</p><${Json} label="Arguments" value=${args} />`,
  });

export function Try({ tool }) {
  const fields = parameters(tool.input_schema);
  const [texts, setTexts] = useState(new Map());
  const [json, setJson] = useState(fields.length ? null : "{}");
  const [mistake, setMistake] = useState();
  const [answer, setAnswer] = useState();
  const given = () => (json === null ? fromFields(fields, texts) : fromJson(json));

  const checked = (step) => async (event) => {
    event.preventDefault();
    setMistake(null);
    try {
      await step(given());
    } catch (error) {
      setMistake(error.message);
    }
  };

  function switchEditor(args) {
    if (json === null) return setJson(pretty(args));
    setTexts(toFields(fields, args));
    setJson(null);
  }

  async function call(args) {
    if (answer?.isPending || !(await mayCall(tool, args))) return;
    const began = performance.now();
    setAnswer({ isPending: true });
    const ended = await callTool(tool.name, args).then(
      (result) => ({ result }),
      (error) => ({ error }),
    );
    setAnswer({ ...ended, seconds: (performance.now() - began) / 1000 });
  }

  const field = (
    each,
  ) => html`<${Field} key=${each.name} ...${each} text=${texts.get(each.name) ?? ""}
    onText=${(text) => setTexts(new Map(texts).set(each.name, text))} />`;
  const editor = html`<textarea class="id" rows="12" aria-label="Arguments as JSON" spellcheck=${false}
    value=${json} onInput=${({ target }) => setJson(target.value)} />`;
  const switcher = html`<button class="link" onClick=${checked(switchEditor)}>
    ${json === null ? "Edit as JSON" : "Edit as a form"}
  </button>`;
  return html`<div class="columns">
    <${Card} title="Arguments" aside=${fields.length > 0 && switcher}>
      <form onSubmit=${checked(call)}>
        ${json === null ? fields.map(field) : editor}
        <div role="alert">${mistake && html`<${Notice} level="error" title=${mistake} />`}</div>
        <div class="actions">
          <button class="primary" aria-disabled=${answer?.isPending}>Call</button>
          <small>as ${visible(session.value.name)}, under the same rules as any call</small>
        </div>
      </form>
    <//>
    <${Card} title="Result"><div class="stack" aria-live="polite"><${Answer} ...${answer} /></div><//>
  </div>`;
}

function Field({ name, type, choices, isRequired, description, usual, text, onText }) {
  const shared = {
    value: text,
    required: isRequired,
    onInput: ({ target }) => onText(target.value),
  };
  const typed = { ...shared, placeholder: usual, spellcheck: false };
  const option = (choice) =>
    html`<option value=${pretty(choice)}>${typeof choice === "string" ? choice : pretty(choice)}</option>`;
  const isNumber = type === "integer" || type === "number";
  let control = html`<textarea class="id" rows="3" ...${typed} />`;
  if (choices)
    control = html`<select ...${shared}><option value="">${usual}</option>${choices.map(option)}</select>`;
  else if (type === "string") control = html`<textarea rows="1" ...${typed} />`;
  else if (isNumber) control = html`<input inputmode="decimal" ...${typed} />`;
  const takesJson = !choices && !isNumber && type !== "string";
  return html`<label class="field">
    <span>${visible(name)} <small>${type}${takesJson && ", as JSON"}${isRequired && ", required"}</small></span>
    ${control} ${description && html`<small>${visible(description)}</small>`}
  </label>`;
}

function Answer({ isPending, result, error, seconds }) {
  if (isPending)
    return html`<${Empty} icon="waiting">The call is under way. The Status tab says why it waits, if it does.<//>`;
  if (error) return html`<${Notice} level="error" title=${error.message} />`;
  if (!result) return html`<${Empty}>The tool's answer appears here.<//>`;
  const call = aboutCall(result);
  const kind = result.isError ? (call.error?.kind ?? "tool_error") : null;
  const facts = {
    Outcome: html`<${CallState} call=${{ state: kind ? "failed" : "succeeded", kind }} />`,
    Took: `${duration(seconds)}, in ${plural(call.attempts ?? 0, "attempt")}`,
    Call: call.id && html`<${CallLink} id=${call.id} />`,
  };
  return html`
    <${Facts} facts=${facts} />
    ${textOf(result) && html`<pre class="json" tabindex="0">${visible(textOf(result))}</pre>`}
    <details open=${!textOf(result)}><summary>The whole result</summary><${Json} label="Result" value=${result} /></details>
  `;
}
