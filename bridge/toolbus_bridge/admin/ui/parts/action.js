// A button that changes something: it asks first, then says how it went.

import { refresh } from "../core/live.js";
import { filter, route } from "../core/router.js";
import { useStore } from "../core/store.js";
import { html, useEffect, useState } from "../core/view.js";
import { advice } from "./advice.js";
import { confirm } from "./question.js";
import { report } from "./reports.js";

async function perform(run, values) {
  try {
    const said = await run(values);
    report(said.level ?? "ok", said.text ?? said);
  } catch (error) {
    const doubt = error.status === 0 ? " Check whether it was done before you try again." : "";
    report("error", advice(error.message + doubt));
  }
  await refresh();
}

/**
 * `ask` is `{ title, body }`. `run` is given the values of the named fields in that body, and gives
 * the words for its success, or `{ level, text }`. `style` is `primary` or `danger`. One that
 * `submits` is its form's Enter. One with a `name` is also pressed by a link with `?do=name`.
 */
export function Action({ name, label, ask, style, submits, isOff, run }) {
  const [isBusy, setBusy] = useState(false);
  const isLinked = useStore(route).query.do === name && Boolean(name) && !(isBusy || isOff);

  async function press(question) {
    if (isBusy || isOff) return;
    const values = question ? await confirm({ label, style, ...question }) : {};
    if (!values) return;
    setBusy(true);
    await perform(run, values);
    setBusy(false);
  }

  useEffect(() => {
    if (!isLinked) return;
    filter({ do: "" });
    // Anybody can send a link, so following one never changes anything without a yes.
    press(ask ?? { title: `${label} ${route.value.name}?` });
  }, [isLinked]);

  // A disabled button would lose the focus.
  return html`<button type=${submits ? "submit" : "button"} class=${style}
    aria-disabled=${isBusy || isOff} onClick=${() => press(ask)}>${label}</button>`;
}

/** For a page with named actions: says so if, once it `isDrawn`, none has taken up `?do=`. */
export function useLinkedAction(isDrawn) {
  const wanted = useStore(route).query.do;
  // The effects of the actions, which are further in, have run by now.
  useEffect(() => {
    if (!(isDrawn && route.value.query.do)) return;
    filter({ do: "" });
    report("warning", "That action does not apply any more, or not yet. Nothing was changed.");
  }, [isDrawn, wanted]);
}
