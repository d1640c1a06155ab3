// The inner calls of a call or a dead letter, after those of the calls that it replays.

import { html } from "../core/view.js";
import { CallTable } from "./call-table.js";
import { Card, Warnings } from "./layout.js";
import { CallLink } from "./text.js";

/** By the id of the call that has made them, with their own inner calls. */
function byRun(calls) {
  let run;
  return Map.groupBy(calls, ({ depth, parent }) => {
    if (!depth) run = parent;
    return run;
  });
}

export function InnerCalls({ of: { id, inner_calls: calls = [], warnings } }) {
  const card = ([run, steps]) => {
    const [title, aside] =
      run === id
        ? ["Inner calls", "Oldest first. Successes of risk 0 leave no record."]
        : ["Inner calls of an earlier run", html`<span>Made by <${CallLink} id=${run} /></span>`];
    return html`<${Card} key=${run} title=${title} aside=${aside} flush>
      <${CallTable} calls=${steps} without=${["Caller"]} areInner />
    <//>`;
  };
  return html`<${Warnings} texts=${warnings} />${[...byRun(calls)].map(card)}`;
}
