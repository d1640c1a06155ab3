// The notes in a corner that say how an action went.

import { Store, useStore } from "../core/store.js";
import { html, useLayoutEffect } from "../core/view.js";
import { Icon } from "./icon.js";

const reports = new Store([]);
const SHOWN_FOR = 10_000;

/** Only good news goes away by itself. */
export function report(level, text) {
  const entry = { level, text };
  reports.set([...reports.value.slice(-2), entry]);
  if (level === "ok") setTimeout(() => dismiss(entry), SHOWN_FOR);
}

const dismiss = (entry) => reports.set(reports.value.filter((each) => each !== entry));

/** Where reports appear. The shell draws it once. */
export function Reports() {
  // Whoever signs in next must not find these.
  useLayoutEffect(() => () => reports.set([]), []);
  const toast = (entry) => html`
    <div key=${entry} class="toast ${entry.level}">
      <${Icon} name=${entry.level} />
      <p>${entry.text}</p>
      <button class="quiet" aria-label="Dismiss" onClick=${() => dismiss(entry)}><${Icon} name="close" /></button>
    </div>
  `;
  return html`<div class="toasts" role="status" aria-label="Results">${useStore(reports).map(toast)}</div>`;
}
