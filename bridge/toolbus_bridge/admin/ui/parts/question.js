// The dialog that asks before something is changed.

import { Store, useStore } from "../core/store.js";
import { html, useLayoutEffect } from "../core/view.js";
import { Dialog } from "./dialog.js";

const question = new Store(null);

/**
 * Null if the person declines. Otherwise the values of the named fields in `body`, which live only
 * as long as the dialog. The question stays as it was asked, whatever the page does.
 */
export const confirm = (asked) => new Promise((answer) => question.set({ ...asked, answer }));

function Question({ title, body, label, style, answer }) {
  function reply(values) {
    question.set(null);
    answer(values);
  }

  function submit(event) {
    event.preventDefault();
    reply(Object.fromEntries(new FormData(event.target)));
  }

  return html`<${Dialog} label=${label} onClose=${() => reply(null)}>
    <h2>${title}</h2>
    <form class="question" onSubmit=${submit}>
      ${body}
      <footer>
        <button type="button" autofocus onClick=${() => reply(null)}>Go back</button>
        <button class=${style === "danger" ? "danger solid" : "primary"}>${label}</button>
      </footer>
    </form>
  <//>`;
}

/** Where questions appear. The shell draws it once. */
export function Questions() {
  const asked = useStore(question);
  // Whoever signs in next must not find one.
  useLayoutEffect(() => () => question.set(null), []);
  return asked && html`<${Question} key=${asked.answer} ...${asked} />`;
}
