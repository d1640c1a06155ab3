// The list of pages, each with the number of things in it that need attention.

import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { useApprovals } from "../pages/approvals/index.js";
import { useDeadLetters } from "../pages/dead-letters.js";
import { needsAttention } from "../pages/tools.js";
import { Icon } from "../parts/icon.js";

export function Navigation({ pages, current, tools, isOperator }) {
  const counts = {
    tools: tools.filter(needsAttention).length,
    approvals: useApprovals().data?.approvals.length,
    dead: useDeadLetters(null, isOperator).data?.dead_letters.length,
  };
  const link = ({ page, label, icon }) => html`
    <a href=${href(page)} aria-current=${page === current?.page ? "page" : null}>
      <${Icon} name=${icon} />${label}
      ${
        counts[page] > 0 &&
        html`<span class="count" title="Need attention">${counts[page] > 99 ? "99+" : counts[page]}</span>`
      }
    </a>
  `;
  return html`<nav class="pages" aria-label="Pages">${pages.map(link)}</nav>`;
}
