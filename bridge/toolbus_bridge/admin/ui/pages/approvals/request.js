// One request for approval, with its exact arguments and what can be done about it.

import { change, path } from "../../core/api.js";
import { duration, secondsBetween, shortId } from "../../core/format.js";
import { pretty } from "../../core/json.js";
import { href } from "../../core/router.js";
import { session } from "../../core/session.js";
import { html } from "../../core/view.js";
import { Action } from "../../parts/action.js";
import { Notice } from "../../parts/layout.js";
import { CallLink, hasUnseen, Json, Time, visible } from "../../parts/text.js";
import { Outcome, Status } from "./outcome.js";

const CONFIRMED_ONCE = 2;

const isOpen = ({ state }) => state === "pending" || state === "approved";

const Arguments = ({ value }) => html`
  ${
    hasUnseen(pretty(value)) &&
    html`<${Notice} level="warning" title="These arguments hold invisible characters.">
      Each is marked, and spelled out as an escape.
    <//>`
  }
  <${Json} label="Arguments" value=${value} />
`;

export const Title = ({ approval: { caller, tool } }) =>
  html`${visible(caller)} <span class="faint">calls</span> ${visible(tool)}`;

function Times({ approval }) {
  const { id, asked, expires, changed } = approval;
  const left = Math.max(0, secondsBetween(new Date(), expires));
  const then = isOpen(approval)
    ? `expires in ${duration(left > 60 ? left - (left % 60) : Math.round(left))}`
    : html`ended at <${Time} at=${changed} />`;
  return html`<small>
    Asked at <a href=${href("approvals", id)}><${Time} at=${asked} /></a>, and ${then}
  </small>`;
}

function Given({ approval, isAlone }) {
  if ("arguments" in approval) return html`<${Arguments} value=${approval.arguments} />`;
  if (!isAlone) {
    const link = html`<a href=${href("approvals", approval.id)}>Read them</a>`;
    return html`<p>Its arguments are long. ${link} before you approve.</p>`;
  }
  const why = isOpen(approval) ? "are shown only to its approvers" : "are not kept with it";
  return html`<p class="faint">Its arguments ${why}.</p>`;
}

/** Both pages search by a request's id. */
const Records = ({ id }) => html`<p>
  See <a href=${href("calls", "", { find: id })}>the calls that asked for it</a>, or${" "}
  <a href=${href("audit", "", { find: id })}>its audit records</a>.
</p>`;

/** One that `isAlone` has a page to itself, where the bridge leaves out nothing for its size. */
export function Request({ approval, isAlone }) {
  const { caller, tool, version, risk, state, may_decide } = approval;
  return html`<article class="card request" aria-label="${caller} calls ${tool}">
    <header>
      <div>
        <h2>
          <${Title} approval=${approval} /> <span class="tag">${version}</span>${" "}
          <span class="tag">risk ${risk}</span>
        </h2>
        <${Times} approval=${approval} />
      </div>
      <div class="actions">
        ${state !== "pending" && html`<${Status} approval=${approval} />`}
        ${isOpen(approval) && html`<${Withdraw} approval=${approval} />`}
        ${state === "pending" && may_decide && html`<${Decision} approval=${approval} />`}
      </div>
    </header>
    <div class="body stack">
      <p>
        <${Outcome} approval=${approval} />
        ${state === "pending" && !may_decide && " Somebody else has to decide on it."}
      </p>
      <${StepOf} approval=${approval} />
      <${Reason} approval=${approval} />
      <${Given} approval=${approval} isAlone=${isAlone} />
      ${isAlone && session.value.role === "operator" && html`<${Records} id=${approval.id} />`}
    </div>
  </article>`;
}

/** Only an operator can open the call. */
function StepOf({ approval: { step_of: parent, waiting } }) {
  if (!parent) return null;
  const call =
    session.value.role === "operator"
      ? html`<${CallLink} id=${parent.id} />`
      : html`<span class="id" title=${parent.id}>${shortId(parent.id)}</span>`;
  const [tool, ...above] = parent.tools.toReversed();
  return html`<p>
    It ${waiting ? "is" : "was"} a step of <b>${visible(tool)}</b> (call ${call})${above.map(
      (each) => html`, which is a step of <b>${visible(each)}</b>`,
    )}.
  </p>`;
}

const Reason = ({ approval: { reason } }) =>
  reason && html`<p><b>A hook asks:</b> ${visible(reason)}</p>`;

const send = (id, verb) => change("POST", path`admin/approvals/${id}/${verb}`);

function Withdraw({ approval: { id, caller, tool } }) {
  const ask = {
    title: html`Withdraw this request of ${visible(caller)} to call ${visible(tool)}?`,
    body: html`<p>The call does not run. This is no denial, so the same call may ask again.</p>`,
  };

  async function withdraw() {
    await send(id, "withdraw");
    return `Withdrew the request to call ${tool}.`;
  }

  return html`<${Action} label="Withdraw" ask=${ask} run=${withdraw} />`;
}

function Decision({ approval }) {
  const { id, caller, tool, risk, reason } = approval;
  const reach =
    risk === CONFIRMED_ONCE && !reason
      ? html`<b>This also allows all later calls of this tool by ${visible(caller)}.</b>`
      : "This allows one call, with exactly these arguments.";
  // The list can move under the pointer, so the question repeats what is being approved.
  const askYes = {
    title: html`Let ${visible(caller)} call ${visible(tool)}?`,
    body: html`<p>${reach}</p><${Arguments} value=${approval.arguments} />`,
  };
  const askNo = {
    title: html`Deny ${visible(caller)} this call of ${visible(tool)}?`,
    body: html`<p>Its repeats are refused too, until the request expires.</p>`,
  };

  async function approve() {
    const { waiting } = await send(id, "approve");
    return `Approved. ${tool} runs ${waiting ? "now" : "when its caller sends the call again"}.`;
  }

  async function deny() {
    await send(id, "deny");
    return `Denied that call of ${tool}.`;
  }

  return html`
    <${Action} label="Deny" style="danger" ask=${askNo} run=${deny} />
    ${
      "arguments" in approval &&
      html`<${Action} label="Approve" style="primary" ask=${askYes} run=${approve} />`
    }
  `;
}
