// A button that changes something: it asks first, then says how it went.

import { refresh } from "../core/live.js";
import { Store, useStore } from "../core/store.js";
import { html, useLayoutEffect, useState } from "../core/view.js";
import { Dialog } from "./dialog.js";
import { Icon } from "./icon.js";
import { prose } from "./text.js";

const question = new Store(null);
const reports = new Store([]);
const SHOWN_FOR = 10_000;

/** Whether the person agrees. The question stays as it was asked, whatever the page does. */
export const confirm = (asked) => new Promise((answer) => question.set({ ...asked, answer }));

function report(level, text) {
  const entry = { level, text };
  reports.set([...reports.value.slice(-2), entry]);
  if (level === "ok") setTimeout(() => dismiss(entry), SHOWN_FOR);
}

const dismiss = (entry) => reports.set(reports.value.filter((each) => each !== entry));

/** `run` gives the words for its success, or `{ level, text }`. */
async function perform(run) {
  try {
    const said = await run();
    report(said.level ?? "ok", said.text ?? said);
  } catch (error) {
    const doubt = error.status === 0 ? " Check whether it was done before you try again." : "";
    report("error", prose(error.message + doubt));
  }
  await refresh();
}

/** `ask` is `{ title, body }`. `style` is `primary` or `danger`. One that `submits` is its form's Enter. */
export function Action({ label, ask, style, submits, isOff, run }) {
  const [isBusy, setBusy] = useState(false);

  async function press() {
    if (isBusy || isOff || (ask && !(await confirm({ label, style, ...ask })))) return;
    setBusy(true);
    await perform(run);
    setBusy(false);
  }

  // A disabled button would lose the focus.
  return html`<button type=${submits ? "submit" : "button"} class=${style}
    aria-disabled=${isBusy || isOff} onClick=${press}>${label}</button>`;
}

function Question({ title, body, label, style, answer }) {
  const reply = (yes) => () => {
    question.set(null);
    answer(yes);
  };
  return html`<${Dialog} label=${label} onClose=${reply(false)}>
    <h2>${title}</h2>
    <div class="question">${body}</div>
    <footer>
      <button autofocus onClick=${reply(false)}>Go back</button>
      <button class=${style === "danger" ? "danger solid" : "primary"} onClick=${reply(true)}>${label}</button>
    </footer>
  <//>`;
}

/** Where questions and reports appear. The shell draws it once. */
export function Feedback() {
  const asked = useStore(question);
  // Whoever signs in next must not find these.
  useLayoutEffect(() => () => (question.set(null), reports.set([])), []);
  const toast = (entry) => html`
    <div key=${entry} class="toast ${entry.level}">
      <${Icon} name=${entry.level} />
      <p>${entry.text}</p>
      <button class="quiet" aria-label="Dismiss" onClick=${() => dismiss(entry)}><${Icon} name="close" /></button>
    </div>
  `;
  return html`
    ${asked && html`<${Question} ...${asked} />`}
    <div class="toasts" role="status" aria-label="Results">${useStore(reports).map(toast)}</div>
  `;
}
