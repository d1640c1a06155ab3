import { change, path } from "../core/api.js";
import { aboutCall, textOf } from "../core/mcp.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { Action } from "./action.js";
import { Notice } from "./layout.js";
import { prose, visible } from "./text.js";

/**
 * `letter` is a dead letter, or a call that has left one. `then` is told of the new call. The rest
 * is for the `Action`.
 */
export function Replay({ letter, then, ...button }) {
  const { id, tool, caller, needs_force: isInDoubt, half_done: isHalfDone } = letter;
  const [doubt, check] = isHalfDone
    ? [
        "A replay could repeat an effect.",
        "It stopped halfway. Its dead letter says what to check.",
      ]
    : ["It may already have taken effect.", "Check that it did not, or it will happen twice."];
  const ask = {
    title: html`Replay this call of ${visible(tool)}?`,
    style: isInDoubt ? "danger" : "primary",
    body: html`
      ${isInDoubt && html`<${Notice} level="warning" title=${doubt}>${check}<//>`}
      ${isHalfDone && !isInDoubt && html`<p>It goes on where it stopped, and repeats no step that finished.</p>`}
      <p>It runs as a new call of ${visible(caller)}, with the same arguments, under today's rules.</p>
    `,
  };

  async function run() {
    const query = { force: isInDoubt };
    const result = await change("POST", path`admin/dead/${id}/replay`, { query });
    const call = aboutCall(result);
    then?.(call);
    const link = html`<a href=${href("calls", call.id)}>See the new call</a>`;
    if (!result.isError) return html`The replay of ${visible(tool)} succeeded. ${link}`;
    if (call.error?.kind === "cancelled") {
      // The later clauses are advice for an agent.
      const [what] = textOf(result).split("; ");
      return { level: "warning", text: html`The replay of ${prose(what)}. ${link}` };
    }
    return {
      level: "error",
      text: html`The replay failed: ${prose(textOf(result).slice(0, 400))} ${link}`,
    };
  }

  return html`<${Action} label="Replay" ask=${ask} run=${run} ...${button} />`;
}
