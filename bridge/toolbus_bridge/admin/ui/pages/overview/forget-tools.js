// Forgets all the tools of a worker that is not coming back.

import { change, path } from "../../core/api.js";
import { count, plural } from "../../core/format.js";
import { html } from "../../core/view.js";
import { Action } from "../../parts/action.js";
import { advice } from "../../parts/advice.js";

/** One that has come back or has calls queued is refused, which does not stop the others. */
async function forgetAll(tools) {
  const refusals = [];
  let forgotten = 0;
  for (const name of tools) {
    try {
      await change("DELETE", path`admin/tools/${name}`);
      forgotten += 1;
    } catch (error) {
      refusals.push(error.message);
      if (![404, 409].includes(error.status)) break;
    }
  }
  if (!refusals.length) return `Forgot ${plural(forgotten, "tool")}.`;
  const done = `Forgot ${count(forgotten)} of ${plural(tools.length, "tool")}.`;
  return { level: "warning", text: advice(`${done} ${refusals[0]}`) };
}

export function ForgetTools({ tools }) {
  const ask = {
    title: `Forget ${plural(tools.length, "tool")}?`,
    body: html`<p>
      Do this if their worker is gone for good. Their definitions, pauses, live limits, self-test
      reports and consents go. Their pins, dead letters and audit records stay. A worker can
      register them again.
    </p>`,
  };
  return html`<${Action} label="Forget these tools" style="danger" ask=${ask}
    run=${() => forgetAll(tools)} />`;
}
