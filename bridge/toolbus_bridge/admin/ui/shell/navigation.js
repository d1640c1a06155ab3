// The list of pages, each with the number of things in it that need attention.

import { count } from "../core/format.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { useApprovals } from "../pages/approvals/index.js";
import { useDeadLetterCount } from "../pages/dead-letters/index.js";
import { needsAttention } from "../pages/tools.js";
import { Icon } from "../parts/icon.js";

export function Navigation({ pages, current, tools, isOperator }) {
  const counts = {
    tools: tools.filter(needsAttention).length,
    approvals: useApprovals().data?.approvals.length,
    dead: useDeadLetterCount(isOperator),
  };
  const link = ({ page, label, icon }) => html`
    <a href=${href(page)} aria-current=${page === current?.page ? "page" : null}>
      <${Icon} name=${icon} />${label}
      ${
        counts[page] > 0 &&
        html`<span class="count" title="Need attention">${count(counts[page])}</span>`
      }
    </a>
  `;
  return html`<nav class="pages" aria-label="Pages">${pages.map(link)}</nav>`;
}
