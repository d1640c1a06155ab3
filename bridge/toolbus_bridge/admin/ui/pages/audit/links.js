// Where a record's ids lead. The log outlives what it names, so a link needs a reason to work.

import { shortId } from "../../core/format.js";
import { href } from "../../core/router.js";
import { html } from "../../core/view.js";
import { visible } from "../../parts/text.js";

const CALL_ID = /^[0-9a-f]{44}$/;
const DECISION = /^(approve|deny|withdraw)\b/;
/** Milliseconds after an action in which the call that it named may still end. */
const AFTERMATH = 15_000;

const isOfCall = ({ kind }) => ["call", "start", "refusal"].includes(kind);

/** The time of its end lets the bridge find a long call in a busy log. */
const pageOf = ({ call_id, kind, time }) =>
  href("calls", call_id, { ended: kind !== "start" && time });

/** The page of each call that has a record among these, which are the newest first. */
export const callPages = (records) =>
  new Map(
    records
      .filter(isOfCall)
      .reverse()
      .map((each) => [each.call_id, pageOf(each)]),
  );

const link = (id, to) => html`<a class="id tight" href=${to} title=${id}>${shortId(id)}</a>`;

export const RequestLink = ({ id }) => link(id, href("approvals", id));

/**
 * A call that a record of this `time` only mentions may have no record itself, and so no page.
 * Unless it is among `calls`, the link leads to what the log has about it.
 */
export function Mention({ id, time, calls }) {
  if (calls.has(id)) return link(id, calls.get(id));
  const until = new Date(Date.parse(time) + AFTERMATH).toISOString();
  return link(id, href("audit", "", { call_id: id, until }));
}

export function IdLink({ record, calls }) {
  const { call_id: id, action, tool, time } = record;
  if (!id) return null;
  if (isOfCall(record)) return link(id, calls.get(id));
  // An action has a tool only if its id named something.
  if (DECISION.test(action) && tool) return html`<${RequestLink} id=${id} />`;
  if (CALL_ID.test(id)) return html`<${Mention} id=${id} time=${time} calls=${calls} />`;
  return html`<span class="id faint" title=${id}>${visible(shortId(id))}</span>`;
}
