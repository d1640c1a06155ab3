// The calls that wait for a person, and what became of those that did.

import { path } from "../../core/api.js";
import { count } from "../../core/format.js";
import { useLive } from "../../core/live.js";
import { href, route } from "../../core/router.js";
import { html } from "../../core/view.js";
import { Filtered, Search } from "../../parts/filters.js";
import { Card, Empty, Loaded, Notice, Page, Warnings } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { CallLink, Time } from "../../parts/text.js";
import { Outcome, Status } from "./outcome.js";
import { Request, Title } from "./request.js";

const RECENT = 50;
const ABOUT = "Calls that need a person, the oldest first. Their arguments are not masked.";
const COLUMNS = [
  ["Request", ({ id }) => html`<${CallLink} page="approvals" id=${id} />`, "tight"],
  ["State", (each) => html`<${Status} approval=${each} />`, "tight"],
  [
    "What became of it",
    (each) => html`<${Title} approval=${each} /><p><${Outcome} approval=${each} /></p>`,
    "wide",
  ],
  ["When", ({ changed }) => html`<${Time} at=${changed} />`, "tight"],
];

export const useApprovals = (find, isAllowed = true) =>
  useLive(isAllowed && "admin/approvals", { find }, { exact: true });

const sum = (lists, size) => lists.reduce((total, list) => total + size(list), 0);

export function Approvals({ query: { find } }) {
  const pending = useApprovals(find);
  const settled = useLive("admin/approvals", { settled: "true", limit: RECENT, find });
  const lists = [pending.data, settled.data].filter(Boolean);
  const shown = sum(lists, (list) => list.approvals.length);
  const total = sum(lists, (list) => list.total ?? list.approvals.length);
  return html`<${Page} title="Approvals" about=${ABOUT}>
    <${NotYours} />
    <div class="filters"><${Search} label="Search requests" /></div>
    <${Filtered} by=${["find"]} shown=${shown} total=${lists.length === 2 ? total : undefined} />
    <${Loaded} from=${pending}>${(list) => html`<${Pending} ...${list} find=${find} />`}<//>
    <${Loaded} from=${settled}>${(list) => html`<${Settled} ...${list} find=${find} />`}<//>
  <//>`;
}

/** The shell shows this page to an approver who has followed a link to any other. */
function NotYours() {
  if (["", "approvals"].includes(route.value.page)) return null;
  return html`<${Notice} level="warning" title="That address is not one that your role can open.">
    These are <a href=${href("approvals")}>your approvals</a> instead.
  <//>`;
}

function Pending({ approvals, more, unreadable, find }) {
  const cut = `Only the oldest ${count(approvals.length)} are shown. Search to find the others.`;
  const none = find ? "No call that waits matches" : "No call waits for your approval";
  return html`
    <${Warnings} texts=${[...(unreadable ?? []), ...(more ? [cut] : [])]} />
    ${approvals.map((each) => html`<${Request} key=${each.id} approval=${each} />`)}
    ${
      !(approvals.length || unreadable) &&
      html`<${Card}><${Empty} icon="approvals" title=${none}>
        Calls of tools with a risk of 2 or more appear here, and those that a hook asks about.
      <//><//>`
    }
  `;
}

function Settled({ approvals, more, unreadable, find }) {
  const none = find ? "None matches." : "No request was settled in the last day.";
  const aside = more && `Only the newest ${RECENT} are shown. Search to find the others.`;
  return html`<${Card} title="Recently settled" aside=${aside} flush>
    <${Warnings} texts=${unreadable} />
    <${Table} columns=${COLUMNS} rows=${approvals} id=${({ id }) => id}
      empty=${html`<${Empty}>${none}<//>`} />
  <//>`;
}

export function Approval({ name: id }) {
  const live = useLive(path`admin/approvals/${id}`, {}, { exact: true, every: 5 });
  const missing = html`<${Card}><${Empty} icon="search" title="No such request is yours to see">
    One that is over is kept for a day at most. <a href=${href("approvals")}>See those that wait.</a>
  <//><//>`;
  const draw = (approval) => html`<${Request} approval=${approval} isAlone />`;
  return html`<${Page} title="Approval" above=${["Approvals", href("approvals")]}>
    ${live.error?.status === 404 ? missing : html`<${Loaded} from=${live}>${draw}<//>`}
  <//>`;
}
