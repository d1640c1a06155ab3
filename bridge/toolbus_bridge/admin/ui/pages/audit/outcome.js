// What came of a record's call or action. Only evidence of success is green.

import { words } from "../../core/format.js";
import { html } from "../../core/view.js";
import { Badge } from "../../parts/badge.js";

const OF_KINDS = {
  refusal: ["error", "Refused"],
  turned_away: ["error", "Refused"],
  dropped: ["error", "Records lost"],
  unreadable: ["error", "Unreadable"],
};
const OF_DECISIONS = {
  approve: ["ok", "Approved"],
  deny: ["error", "Denied"],
  withdraw: ["off", "Withdrawn"],
  withhold: ["warning", "Withheld"],
};
const LEVELS = {
  success: "ok",
  cancelled: "off",
  outcome_unknown: "warning",
  still_running: "warning",
};

function look({ kind, action, outcome, message, end_missing }) {
  if (kind === "start") return end_missing ? ["warning", "No end found"] : ["off", "Began"];
  // An action that was done has a message only if it fell short, as when a cancel came too late.
  if (outcome === "done") return OF_DECISIONS[action] ?? [message ? "warning" : "ok", "Done"];
  return OF_KINDS[kind] ?? [LEVELS[outcome] ?? "error", words(outcome ?? "unknown")];
}

export function Outcome({ record }) {
  const [level, label] = look(record);
  const badge = html`<${Badge} level=${level}>${label}<//>`;
  // The outcome of a cancelled write says only that it is unknown.
  if (!record.failures?.some((each) => each.stopped)) return badge;
  return html`<div class="badges"><${Badge} level="off">Cancelled<//>${badge}</div>`;
}
