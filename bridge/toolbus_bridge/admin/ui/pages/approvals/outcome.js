// What a request for approval waits for, or what became of it.

import { shortId, words } from "../../core/format.js";
import { session } from "../../core/session.js";
import { html } from "../../core/view.js";
import { Badge, levelOf } from "../../parts/badge.js";
import { CallLink, visible } from "../../parts/text.js";

const LEVELS = { pending: "waiting", approved: "waiting" };
const ONCE_APPROVED = {
  request: "Its caller is waiting, so it runs as soon as it is approved.",
  task: "Its caller holds a task, so it runs as soon as it is approved.",
};
const NOT_WAITING = "Its caller is not waiting, and has to send it again once it is approved.";
const CALL_STATES = {
  waiting: "has not started yet",
  running: "is running",
  succeeded: "succeeded",
  failed: "failed",
  cancelled: "was cancelled",
  unknown: "has no known outcome",
};

/** An approval that was used says nothing of how its call went, so it is green only on success. */
export function Status({ approval: { state, call_state } }) {
  if (state !== "spent") {
    return html`<${Badge} level=${LEVELS[state] ?? "off"}>${words(state)}<//>`;
  }
  return html`<${Badge} level=${levelOf({ state: call_state })}>Used<//>`;
}

/** Only an operator can open a call's page. */
const TheCall = ({ id }) =>
  session.value.role === "operator"
    ? html`<${CallLink} id=${id} />`
    : html`<code class="short-id" title=${id}>${shortId(id)}</code>`;

export function Outcome({ approval }) {
  const { state, waiting, decided_by, withdrawn_by, call_id, call_state } = approval;
  const approved = html`Approved by ${visible(decided_by)}`;
  const withdrawer = visible(withdrawn_by);
  switch (state) {
    case "pending":
      return ONCE_APPROVED[waiting] ?? NOT_WAITING;
    case "approved":
      return waiting
        ? html`${approved}, and about to start.`
        : html`${approved}. It has not run, and waits for its caller to send it again.`;
    case "spent": {
      const how = call_state ? `, which ${CALL_STATES[call_state]}` : "";
      return html`${approved}, and used by call <${TheCall} id=${call_id} />${how}.`;
    }
    case "denied":
      return html`Denied by ${visible(decided_by)}. It did not run.`;
    case "withdrawn":
      return decided_by
        ? html`${approved}, then withdrawn by ${withdrawer}. It did not run.`
        : html`Withdrawn by ${withdrawer}. It did not run.`;
    default:
      return decided_by
        ? html`${approved}, but its caller did not come back in time. It did not run.`
        : "Nobody decided in time. It did not run.";
  }
}
