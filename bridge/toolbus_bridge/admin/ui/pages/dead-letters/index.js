// Calls that ended without an answer, and are kept so that they can be sent again.

import { count, plural } from "../../core/format.js";
import { useLive } from "../../core/live.js";
import { hrefWith } from "../../core/router.js";
import { html, useLayoutEffect, useState } from "../../core/view.js";
import { Choices, Filtered, Search, Select, Since } from "../../parts/filters.js";
import { Card, Empty, Loaded, Notice, Page } from "../../parts/layout.js";
import { visible } from "../../parts/text.js";
import { Bulk } from "./bulk.js";
import { LetterTable } from "./table.js";

const FILTERS = ["find", "tool", "caller", "kind", "since", "until", "needs_force"];
const KINDS = ["transient", "rate_limit", "timeout", "unavailable", "failed", "outcome_unknown"];

export const useDeadLetterCount = (isAllowed) =>
  useLive(isAllowed && "admin/dead/count", {}, { every: 5 }).data?.total;

/** What the list cannot show. */
function Gaps({ list: { total, unread, unreadable = [], pushed_out: pushedOut = {} } }) {
  const warning = (title, text) => html`<${Notice} level="warning" title=${title}>${text}<//>`;
  const gone = Object.entries(pushedOut).map(([tool, number]) => `${count(number)} of ${tool}`);
  return [
    unread > 0 &&
      warning(
        `The bridge has read ${count(total - unread)} of ${plural(total, "letter")} so far.`,
        "The list and its counts are partial until it has read the rest.",
      ),
    unreadable.length > 0 &&
      warning(
        `This bridge cannot read ${plural(unreadable.length, "letter")}.`,
        visible(`Left out, because ${[...new Set(unreadable)].slice(0, 3).join("; or ")}.`),
      ),
    gone.length > 0 &&
      warning(
        "Some letters were deleted to make room.",
        visible(`${gone.join(", ")}. None of those calls had taken effect.`),
      ),
  ];
}

function Nothing({ list }) {
  if (list.total)
    return html`<${Empty} icon="search" title="No dead letter to show">
      ${list.unread ? "None matches so far." : "None that could be read is left by the filters."}
    <//>`;
  return html`<${Empty} icon="dead" title="No dead letters">
    Calls that the bus gives up on are kept here.
  <//>`;
}

const Pages = ({ list, cursor }) =>
  (list.cursor || cursor) &&
  html`<footer class="more">
    ${count(list.dead_letters.length)} of ${count(list.matching)} on this page
    ${cursor && html`<a class="button" href=${hrefWith({})}>Newest</a>`}
    ${list.cursor && html`<a class="button" href=${hrefWith({ cursor: list.cursor })}>Older</a>`}
  </footer>`;

export function DeadLetters({ query }) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  // A letter whose tool is gone is not "Safe to replay".
  if (query.needs_force === "false") filters.tool_gone = "false";
  const live = useLive("admin/dead", { ...filters, cursor: query.cursor }, { every: 5 });
  const [tickedIds, setTicked] = useState(new Set());
  // Nothing that is out of sight stays ticked.
  useLayoutEffect(() => setTicked(new Set()), [JSON.stringify(query)]);
  const { safe, in_doubt: inDoubt, tool_gone: gone, tools = [], callers = [] } = live.data ?? {};
  const effects = [
    ["", "All", live.data && safe + inDoubt + gone],
    ["false", "Safe to replay", safe],
    ["true", "May have taken effect", inDoubt],
  ];

  function draw(list) {
    const letters = list.dead_letters;
    const ticked = letters.filter(({ id }) => tickedIds.has(id));
    return html`
      <${Gaps} list=${list} />
      <${Filtered} by=${FILTERS} shown=${list.matching} total=${list.total} />
      <${Card} flush>
        ${
          letters.length > 0 &&
          html`<${Bulk} list=${list} filters=${filters} ticked=${ticked} onTick=${setTicked} />`
        }
        <${LetterTable} letters=${letters} ticked=${tickedIds} onTick=${setTicked}
          empty=${html`<${Nothing} list=${list} />`} />
        <${Pages} list=${list} cursor=${query.cursor} />
      <//>
    `;
  }

  return html`<${Page} title="Dead letters" about="Calls that the bus gave up on, the newest first.">
    <div class="filters">
      <${Choices} name="needs_force" label="Effect" choices=${effects} />
    </div>
    <div class="filters letter-filters">
      <${Search} label="Search letters" />
      <${Select} name="tool" label="Any tool" values=${tools} say=${String} />
      <${Select} name="caller" label="Any caller" values=${callers} say=${String} />
      <${Select} name="kind" label="Any error" values=${KINDS} />
      <${Since} />
    </div>
    <${Loaded} from=${live}>${draw}<//>
  <//>`;
}
