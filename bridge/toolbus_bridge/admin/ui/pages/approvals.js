// The calls that wait for a person, with their exact arguments.

import { change, path } from "../core/api.js";
import { duration, secondsBetween, words } from "../core/format.js";
import { pretty } from "../core/json.js";
import { useLive } from "../core/live.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { Action } from "../parts/action.js";
import { Badge } from "../parts/badge.js";
import { Card, Empty, Loaded, Notice, Page, Warnings } from "../parts/layout.js";
import { hasUnseen, Json, Time, visible } from "../parts/text.js";

const CONFIRMED_ONCE = 2;

export const useApprovals = () => useLive("admin/approvals", {}, { exact: true });

export function Approvals() {
  const draw = ({ approvals, unreadable }) => html`
    <${Warnings} texts=${unreadable} />
    ${approvals.map((each) => html`<${Request} key=${each.id} approval=${each} />`)}
    ${
      !approvals.length &&
      html`<${Card}><${Empty} icon="approvals" title="No call waits for your approval">
      Calls of tools with a risk of 2 or more appear here.
    <//><//>`
    }
  `;
  return html`<${Page} title="Approvals" about="Calls that need a person, the oldest first. Their arguments are not masked.">
    <${Loaded} from=${useApprovals()}>${draw}<//>
  <//>`;
}

export function Approval({ name: id }) {
  const live = useLive(path`admin/approvals/${id}`, {}, { exact: true, every: 10 });
  return html`<${Page} title="Approval" above=${["Approvals", href("approvals")]}>
    <${Loaded} from=${live}>${(approval) => html`<${Request} approval=${approval} />`}<//>
  <//>`;
}

const Arguments = ({ value }) => html`
  ${
    hasUnseen(pretty(value)) &&
    html`<${Notice} level="warning" title="These arguments hold invisible characters.">Each is marked, and spelled out as an escape.<//>`
  }
  <${Json} label="Arguments" value=${value} />
`;

function Request({ approval }) {
  const { id, caller, tool, version, risk, state, asked, expires } = approval;
  const isShown = "arguments" in approval;
  const left = Math.max(0, secondsBetween(new Date(), expires));
  const decision =
    state === "pending"
      ? html`<${Decision} approval=${approval} isShown=${isShown} />`
      : html`<${Badge} level=${state === "denied" ? "off" : "ok"}>${words(state)}<//>`;
  return html`<article class="card request" aria-label="${caller} calls ${tool}">
    <header>
      <div>
        <h2>${visible(caller)} <span class="faint">calls</span> ${visible(tool)} <span class="tag">${version}</span> <span class="tag">risk ${risk}</span></h2>
        <small>Asked at <a href=${href("approvals", id)}><${Time} at=${asked} /></a>, and expires in ${duration(left > 60 ? left - (left % 60) : Math.round(left))}</small>
      </div>
      <div class="actions">${decision}</div>
    </header>
    <div class="body stack">
      ${
        isShown
          ? html`<${Arguments} value=${approval.arguments} />`
          : html`<p>Its arguments are long. <a href=${href("approvals", id)}>Read them</a> before you approve.</p>`
      }
    </div>
  </article>`;
}

function Decision({ approval: { id, caller, tool, risk, arguments: value }, isShown }) {
  const decide = (verb, said) => async () => {
    await change("POST", path`admin/approvals/${id}/${verb}`);
    return said;
  };
  const reach =
    risk === CONFIRMED_ONCE
      ? html`<b>This also allows all later calls of this tool by ${visible(caller)}.</b>`
      : "This allows one call, with exactly these arguments.";
  // The list can move under the pointer, so the question repeats what is being approved.
  const approve = {
    title: html`Let ${visible(caller)} call ${visible(tool)}?`,
    body: html`<p>${reach}</p><${Arguments} value=${value} />`,
  };
  const deny = {
    title: html`Deny ${visible(caller)} this call of ${visible(tool)}?`,
    body: html`<p>Its repeats are refused too, until the request expires.</p>`,
  };
  const approved = `Approved. ${tool} runs when its caller sends the call again, or at once if it waits.`;
  return html`
    <${Action} label="Deny" style="danger" ask=${deny} run=${decide("deny", `Denied that call of ${tool}.`)} />
    ${isShown && html`<${Action} label="Approve" style="primary" ask=${approve} run=${decide("approve", approved)} />`}
  `;
}
