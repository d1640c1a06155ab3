// The bar over the list, which replays or drops the ticked letters or all that match.

import { get } from "../../core/api.js";
import { count, plural, words } from "../../core/format.js";
import { queryString } from "../../core/router.js";
import { useStore } from "../../core/store.js";
import { html, useState } from "../../core/view.js";
import { advice } from "../../parts/advice.js";
import { Notice } from "../../parts/layout.js";
import { confirm } from "../../parts/question.js";
import { report } from "../../parts/reports.js";
import { visible } from "../../parts/text.js";
import { isBeingReplayed } from "./controls.js";
import { GIVE_UP_AFTER, latestRun, Run } from "./run.js";

// A browser has six connections to the bridge, and the pages need some to stay fresh.
const MOST_AT_ONCE = 3;
const ACTIONS = {
  replay: {
    rate: 5,
    about: `Each runs as a new call of its caller, the oldest first. Once ${GIVE_UP_AFTER} of a tool's
      replays fail in a row, the rest of its letters are skipped.`,
    risk: "A replay of one that did makes it happen twice.",
  },
  drop: {
    rate: 50,
    about: "They can never be replayed after that, and their replays that still wait are stopped.",
    risk: "Each letter is the reminder to check whether it did.",
  },
};

async function allThatMatch(filters) {
  for (;;) {
    const selection = await get(`admin/dead/selection${queryString(filters)}`);
    if (!selection.unread) return selection.dead_letters;
  }
}

function toolsOf(letters) {
  const byTool = new Map();
  for (const { tool } of letters) byTool.set(tool, (byTool.get(tool) ?? 0) + 1);
  const named = [...byTool]
    .sort(([, one], [, other]) => other - one)
    .map(([tool, number]) => `${count(number)} of ${tool}`);
  return `${named.slice(0, 5).join(", ")}${named.length > 5 ? ", and more" : ""}.`;
}

function Terms({ action, letters }) {
  const { rate, about, risk } = ACTIONS[action];
  const inDoubt = letters.filter((each) => each.needs_force).length;
  const gone = action === "replay" ? letters.filter((each) => each.tool_gone).length : 0;
  const isNeeded = inDoubt === letters.length;
  return html`
    <p>${visible(toolsOf(letters))}</p>
    <p>${about}</p>
    ${gone > 0 && html`<p>Left out, because their tool is gone: ${count(gone)}.</p>`}
    ${
      inDoubt > 0 &&
      html`<${Notice} level="warning" title="${count(inDoubt)} of them may have taken effect.">
        ${risk} They are left out unless you include them.
        <label class="tick-box include">
          <input type="checkbox" name="force" required=${isNeeded} />
          I have checked. Include them.
        </label>
      <//>`
    }
    <div class="pace">
      <label class="field">Letters a second
        <input type="number" name="rate" defaultValue=${rate} min="0.01" max="1000" step="any" required />
      </label>
      <label class="field">At once
        <input type="number" name="concurrency" defaultValue="2" min="1" max=${MOST_AT_ONCE} required />
      </label>
    </div>
  `;
}

/** The run has only the letters that were counted in the question. False if it was declined. */
async function begin(action, letters) {
  const values = await confirm({
    title: `${words(action)} ${plural(letters.length, "dead letter")}?`,
    label: words(action),
    style: action === "drop" ? "danger" : "primary",
    body: html`<${Terms} action=${action} letters=${letters} />`,
  });
  if (!values) return false;
  const run = new Run(action, letters.length);
  const chosen = [];
  for (const letter of letters) {
    if (action === "replay" && letter.tool_gone) run.skip(letter, "Its tool is gone.");
    else if (letter.needs_force && !values.force)
      run.skip(letter, "It may have taken effect, and was not included.");
    else if (action === "replay" && isBeingReplayed(letter))
      run.skip(letter, "Its replay is under way already.");
    else chosen.push(letter);
  }
  latestRun.set(run);
  run.through(chosen, { rate: Number(values.rate), concurrency: Number(values.concurrency) });
  return true;
}

export function Bulk({ list, filters, ticked, onTick }) {
  const [isAsking, setAsking] = useState(false);
  const run = useStore(latestRun);
  useStore(run);
  const isOff = isAsking || run?.isOver === false;
  const letters = list.dead_letters;
  const areAllTicked = ticked.length === letters.length;
  const tickAll = () => onTick(new Set(areAllTicked ? [] : letters.map(({ id }) => id)));

  async function press(action) {
    if (isOff) return;
    setAsking(true);
    try {
      const chosen = ticked.length ? ticked.toReversed() : await allThatMatch(filters);
      if (!chosen.length) report("warning", "No dead letter matches any more.");
      else if (await begin(action, chosen)) onTick(new Set());
    } catch (error) {
      report("error", advice(error.message));
    }
    setAsking(false);
  }

  const isWhole = ticked.length > 0 || (letters.length === list.matching && !list.unread);
  const canReplay = !isWhole || (ticked.length ? ticked : letters).some((each) => !each.tool_gone);
  const all = list.unread ? "all that match" : `all ${count(list.matching)}`;
  const button = (action, style) => html`
    <button class=${style} aria-disabled=${isOff} onClick=${() => press(action)}>
      ${words(action)} ${ticked.length ? `${count(ticked.length)} ticked` : all}
    </button>
  `;
  return html`<div class="bulk" role="group" aria-label="Several letters">
    <label class="tick-box">
      <input type="checkbox" checked=${areAllTicked} onChange=${tickAll}
        indeterminate=${ticked.length > 0 && !areAllTicked} />
      Tick this page
    </label>
    <div class="actions">${canReplay && button("replay")}${button("drop", "danger")}</div>
  </div>`;
}
