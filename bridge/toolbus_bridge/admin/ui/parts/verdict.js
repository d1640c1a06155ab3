// The bridge's verdict on the bus, as far as the console can vouch for it.

import { useLive } from "../core/live.js";

export const tone = (level) => (level === "unknown" ? "warning" : level);

/** A verdict that could not be renewed, or that has part of the page missing, is no good news. */
function doubted({ data, error }, other) {
  const failure = error ?? other;
  if (!failure) return data;
  const what = error ? "The verdict" : "Part of this page";
  const since = error && data ? " Any other finding here is the last that was known." : "";
  const cause = `${what} could not be read. ${failure.message}${since}`;
  const unread = { kind: "unread", level: "unknown", title: "Console", cause, tools: [] };
  if (!error && data && !data.healthy) return data;
  const findings = [unread, ...(data?.findings ?? [])];
  const headline = error ? "The state of the bus is not known" : "Part of the bus cannot be seen";
  return { level: "unknown", headline, findings };
}

/** `error` is that of another of the page's requests. */
export const useVerdict = ({ isAllowed = true, error }) =>
  doubted(useLive(isAllowed && "admin/status", {}, { every: 3 }), error);
