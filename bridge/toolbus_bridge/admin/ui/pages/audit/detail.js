// What a record is about, and who had a hand in it.

import { count, plural, words } from "../../core/format.js";
import { html } from "../../core/view.js";
import { prose, ToolLink, visible } from "../../parts/text.js";
import { Mention, RequestLink } from "./links.js";

const OF_IDS = { cancel: "a call of", drop: "a letter of", replay: "a letter of" };
/** The last clause of a refusal that has asked for approval. It is advice for the agent. */
const AGENTS_ADVICE = /; [^;]*`toolbus approvals approve .*$/;

/** `tools` are those that have a page. One that is forgotten, or never was, gets no link. */
export function Subject({ record, tools }) {
  const { kind, action, tool, arguments: given } = record;
  const name = (text) => text && html`<span class="name">${visible(text)}</span>`;
  const named = tools.has(tool) ? html`<${ToolLink} name=${tool} />` : name(tool);
  if (!action) return named;
  if (kind === "turned_away") return name(action);
  const object = named || name(given?.worker ?? given?.limit);
  return html`<span class="name">${visible(words(action))} ${tool && OF_IDS[action]} ${object}</span>`;
}

/** An action's arguments, but for those that the row shows elsewhere. */
function particulars({ tool, id, worker, limit, caller, force, ...rest } = {}) {
  const say = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const others = Object.entries(rest).map(([name, value]) => `${words(name)}: ${say(value)}`);
  const isForced = String(force) === "true";
  return [caller && `For ${caller}`, isForced && "Forced", ...others].filter(Boolean).join(" · ");
}

function notes(record, calls) {
  const { kind, action, decision, decided_by, approval, replay_of, replayed_by, time } = record;
  const more = action && particulars(record.arguments);
  const request = approval && html`, request <${RequestLink} id=${approval} />`;
  const letter = html`<${Mention} id=${replay_of} time=${time} calls=${calls} />`;
  return [
    approval &&
      !decided_by &&
      html`Asked for approval, in request <${RequestLink} id=${approval} />`,
    more && visible(more),
    decided_by && html`${words(decision)} by <strong>${visible(decided_by)}</strong>${request}`,
    replay_of && html`Replayed by <strong>${visible(replayed_by)}</strong>, from letter ${letter}`,
    ...(record.hooks ?? []).map(
      ({ hook, did, fallback = "" }) =>
        html`Hook <strong>${visible(hook)}</strong> ${did.replaceAll("_", " ")} ${visible(fallback)}`,
    ),
    record.adopted && "A repeat or a poll of an earlier call, not a new run",
    record.cached && "Answered from the cache, not a new run",
    kind === "turned_away" && record.count > 1 && `${count(record.count)} times`,
  ];
}

function summary(record) {
  const { kind, action, count: calls, arguments: given } = record;
  const message = record.approval ? record.message?.replace(AGENTS_ADVICE, ".") : record.message;
  if (kind === "summary" && record.tool === "toolbus_read_result") return plural(calls, "read");
  if (kind === "summary") return `${plural(calls, "call")}, only counted for lack of room`;
  if (message) return html`<span class="clamped">${prose(message)}</span>`;
  if (action || given === undefined) return null;
  return html`<span class="clamped id faint">${visible(JSON.stringify(given))}</span>`;
}

export function Detail({ record, calls }) {
  const said = notes(record, calls).filter(Boolean);
  return [summary(record), said.map((each) => html`<small>${each}</small>`)];
}
