// Says whether the page is up to date.

import { awaySince } from "../core/api.js";
import { clock } from "../core/format.js";
import { isPaused, isSelecting } from "../core/live.js";
import { useStore } from "../core/store.js";
import { html } from "../core/view.js";
import { Icon } from "../parts/icon.js";
import { Notice } from "../parts/layout.js";

export function Liveness() {
  const [away, paused, selecting] = [awaySince, isPaused, isSelecting].map(useStore);
  const [level, icon, label] = (paused && ["off", "pause", "Paused"]) ||
    (selecting && ["off", "pause", "Held to copy"]) ||
    (away && ["error", "error", "Away"]) || ["ok", "active", "Live"];
  return html`<button class="quiet liveness ${level}" title=${paused ? "Resume updates" : "Pause updates"}
    onClick=${() => isPaused.set(!paused)}><${Icon} name=${icon} />${label}</button>`;
}

export function Away() {
  const since = useStore(awaySince);
  return html`<div class="away" role="alert">
    ${
      since &&
      html`<${Notice} level="error" title="The bridge has not answered since ${clock(since)}.">
      This is the last that it said. The console keeps trying.
    <//>`
    }
  </div>`;
}
