// Says whether the page is up to date.

import { awaySince } from "../core/api.js";
import { clock } from "../core/format.js";
import { isPaused, isSelecting, staleSince } from "../core/live.js";
import { useStore } from "../core/store.js";
import { html } from "../core/view.js";
import { Icon } from "../parts/icon.js";
import { Notice } from "../parts/layout.js";

const STATES = {
  paused: { level: "off", icon: "pause", label: "Paused", why: "Updates are paused." },
  held: {
    level: "off",
    icon: "pause",
    label: "Held to copy",
    why: "Updates wait while text is selected.",
  },
  away: { level: "error", icon: "error", label: "Away" },
  behind: {
    level: "warning",
    icon: "warning",
    label: "Behind",
    why: "The bridge is slow to answer, or cannot say. The console keeps trying.",
  },
  live: { level: "ok", icon: "active", label: "Live" },
};

function useFreshness() {
  const holds = {
    paused: useStore(isPaused),
    held: useStore(isSelecting),
    away: useStore(awaySince),
    behind: useStore(staleSince),
    live: true,
  };
  const state = STATES[Object.keys(STATES).find((name) => holds[name])];
  return { ...state, ...holds };
}

/** Whether what is on the page may no longer hold, so that nothing on it should look healthy. */
export function useIsStale() {
  const { away, behind } = useFreshness();
  return Boolean(away || behind);
}

export function Liveness() {
  const { level, icon, label, paused } = useFreshness();
  return html`<button class="quiet liveness ${level}" title=${paused ? "Resume updates" : "Pause updates"}
    onClick=${() => isPaused.set(!paused)}><${Icon} name=${icon} />${label}</button>`;
}

function Warning() {
  const { away, behind, why } = useFreshness();
  if (away) {
    return html`<${Notice} level="error" title="The bridge has not answered since ${clock(away)}.">
      This is the last that it said. The console keeps trying.
    <//>`;
  }
  if (!behind) return null;
  return html`<${Notice} level="warning" title="This page was last fully updated at ${clock(behind)}.">${why}<//>`;
}

export const Staleness = () => html`<div class="away" role="alert"><${Warning} /></div>`;
