// A form, built from a tool's schema, that makes a real call.

import { pretty } from "../../../core/json.js";
import { callTool } from "../../../core/mcp.js";
import { session } from "../../../core/session.js";
import { html, useState } from "../../../core/view.js";
import { Card, Notice } from "../../../parts/layout.js";
import { confirm } from "../../../parts/question.js";
import { Json, visible } from "../../../parts/text.js";
import { parameters } from "../parameters.js";
import { Answer } from "./answer.js";
import { fromFields, fromJson, toFields } from "./arguments.js";
import { useDraft } from "./drafts.js";
import { Field } from "./field.js";

/** The schema marks some parameters as secret, and the tool's policy may name more. */
function fieldsOf({ input_schema: schema, policy }) {
  const sensitive = policy.find(({ key }) => key === "sensitive")?.value ?? [];
  const marked = (each) => ({ ...each, isSecret: each.isSecret || sensitive.includes(each.name) });
  return parameters(schema).map(marked);
}

function mayCall(tool, fields, args) {
  if (tool.read_only) return true;
  const secrets = fields.filter(({ name, isSecret }) => isSecret && Object.hasOwn(args, name));
  const shown = { ...args, ...Object.fromEntries(secrets.map(({ name }) => [name, "***"])) };
  const body = html`
    <p>It is not read-only, and this is a real call.</p>
    <${Json} label="Arguments" value=${shown} />
  `;
  return confirm({ label: "Call", title: `Call ${tool.name}?`, body });
}

/** Shift makes a new line. So does Enter alone in JSON, where it takes Ctrl to send. */
function sendOnEnter(event) {
  const { key, target, shiftKey, ctrlKey, metaKey, isComposing, repeat } = event;
  if (key !== "Enter" || shiftKey || isComposing || target.matches("button")) return;
  if (target.matches("textarea.id") && !(ctrlKey || metaKey)) return;
  event.preventDefault();
  if (!repeat) event.currentTarget.requestSubmit();
}

export function Try({ tool }) {
  const fields = fieldsOf(tool);
  const empty = { texts: new Map(), json: fields.length ? null : "{}", answer: {} };
  const [{ texts, json, answer }, keep] = useDraft(tool.name, empty);
  const [mistake, setMistake] = useState();
  const isPending = Boolean(answer.sent) && !(answer.result || answer.error);

  const checked = (step) => async (event) => {
    event.preventDefault();
    setMistake(null);
    try {
      await step(json === null ? fromFields(fields, texts) : fromJson(json));
    } catch (error) {
      setMistake(error.message);
    }
  };

  const switchEditor = (args) =>
    keep(json === null ? { json: pretty(args) } : { texts: toFields(fields, args), json: null });

  async function call(args) {
    if (isPending || !(await mayCall(tool, fields, args))) return;
    const [sent, began] = [new Date().toISOString(), performance.now()];
    keep({ answer: { sent } });
    const ended = await callTool(tool.name, args).then(
      (result) => ({ result }),
      (error) => ({ error }),
    );
    keep({ answer: { sent, ...ended, seconds: (performance.now() - began) / 1000 } });
  }

  function field(each) {
    const onText = (text) => keep({ texts: new Map(texts).set(each.name, text) });
    return html`<${Field} key=${each.name} ...${each} text=${texts.get(each.name) ?? ""} onText=${onText} />`;
  }

  const editor = html`<textarea class="id" rows="12" aria-label="Arguments as JSON"
    spellcheck=${false} value=${json} onInput=${({ target }) => keep({ json: target.value })} />`;
  const switcher = html`<button class="link" onClick=${checked(switchEditor)}>
    ${json === null ? "Edit as JSON" : "Edit as a form"}
  </button>`;
  return html`<div class="columns">
    <${Card} title="Arguments" aside=${fields.length > 0 && switcher}>
      <form onSubmit=${checked(call)} onKeyDown=${sendOnEnter}>
        ${json === null ? fields.map(field) : editor}
        <div role="alert">${mistake && html`<${Notice} level="error" title=${mistake} />`}</div>
        <div class="actions">
          <button class="primary" aria-disabled=${isPending}>Call</button>
          <small>as ${visible(session.value.name)}. Enter sends it, or Ctrl+Enter in JSON.</small>
        </div>
      </form>
    <//>
    <${Card} title="Result">
      <div class="stack" aria-live="polite"><${Answer} tool=${tool.name} ...${answer} /></div>
    <//>
  </div>`;
}
