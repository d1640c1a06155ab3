// What is around every page: the navigation, the state of the connection, and the keys.

import { awaySince, token } from "./core/api.js";
import { clock } from "./core/format.js";
import { isPaused, isSelecting } from "./core/live.js";
import { href, route } from "./core/router.js";
import { signOut } from "./core/session.js";
import { useStore } from "./core/store.js";
import { switchTheme, theme } from "./core/theme.js";
import { html, useErrorBoundary, useLayoutEffect, useRef, useState } from "./core/view.js";
import { Approval, Approvals, useApprovals } from "./pages/approvals.js";
import { Audit } from "./pages/audit.js";
import { Call } from "./pages/call.js";
import { Calls } from "./pages/calls.js";
import { DeadLetter, DeadLetters, useDeadLetters } from "./pages/dead-letters.js";
import { Overview } from "./pages/overview/index.js";
import { Tool } from "./pages/tool/index.js";
import { needsAttention, Tools, useTools } from "./pages/tools.js";
import { Workers } from "./pages/workers.js";
import { Feedback } from "./parts/action.js";
import { Icon } from "./parts/icon.js";
import { Jump } from "./parts/jump.js";
import { Empty, Notice, Page } from "./parts/layout.js";
import { visible } from "./parts/text.js";

/** `#/page` shows `all`, and `#/page/name` shows `one`. */
const PAGES = [
  { page: "", label: "Overview", icon: "overview", all: Overview },
  { page: "tools", label: "Tools", icon: "tools", all: Tools, one: Tool },
  { page: "calls", label: "Calls", icon: "calls", all: Calls, one: Call },
  { page: "workers", label: "Workers", icon: "workers", all: Workers },
  { page: "approvals", label: "Approvals", icon: "approvals", all: Approvals, one: Approval },
  { page: "dead", label: "Dead letters", icon: "dead", all: DeadLetters, one: DeadLetter },
  { page: "audit", label: "Audit log", icon: "audit", all: Audit },
];
const APPROVALS = PAGES.filter(({ page }) => page === "approvals");

function Navigation({ pages, current, tools, isOperator }) {
  const counts = {
    tools: tools.filter(needsAttention).length,
    approvals: useApprovals().data?.approvals.length,
    dead: useDeadLetters(null, isOperator).data?.dead_letters.length,
  };
  const link = ({ page, label, icon }) => html`
    <a href=${href(page)} aria-current=${page === current?.page ? "page" : null}>
      <${Icon} name=${icon} />${label}
      ${counts[page] > 0 &&
      html`<span class="count" title="Need attention">${counts[page] > 99 ? "99+" : counts[page]}</span>`}
    </a>
  `;
  return html`<nav class="pages" aria-label="Pages">${pages.map(link)}</nav>`;
}

function Liveness() {
  const [away, paused, selecting] = [awaySince, isPaused, isSelecting].map(useStore);
  const [level, icon, label] = (paused && ["off", "pause", "Paused"]) ||
    (selecting && ["off", "pause", "Held to copy"]) ||
    (away && ["error", "error", "Away"]) || ["ok", "active", "Live"];
  return html`<button class="quiet liveness ${level}" title=${paused ? "Resume updates" : "Pause updates"}
    onClick=${() => isPaused.set(!paused)}><${Icon} name=${icon} />${label}</button>`;
}

function Account({ who }) {
  const other = useStore(theme) === "dark" ? "light" : "dark";
  const button = (label, icon, press) =>
    html`<button class="quiet" aria-label=${label} title=${label} onClick=${press}><${Icon} name=${icon} /></button>`;
  return html`<div class="account">
    <p><strong>${visible(who.name)}</strong><small>${who.role}</small></p>
    <${Liveness} />
    ${button(`Switch to ${other}`, other, switchTheme)}
    ${token.get() && button("Sign out", "leave", () => signOut())}
  </div>`;
}

function Away() {
  const since = useStore(awaySince);
  return html`<div class="away" role="alert">
    ${since &&
    html`<${Notice} level="error" title="The bridge has not answered since ${clock(since)}.">
      This is the last that it said. The console keeps trying.
    <//>`}
  </div>`;
}

/** Keeps the navigation in place if a page cannot be drawn. */
function Guarded({ children }) {
  const [error] = useErrorBoundary((error) => console.error(error));
  if (!error) return children;
  return html`<${Notice} level="error" title="The console could not draw this page.">${error.message}<//>`;
}

const Missing = () => html`<${Page} title="No such page">
  <${Empty} icon="search">Nothing has this address. <a href=${href("")}>Go to the overview.</a><//>
<//>`;

function useJumpKeys(open) {
  useLayoutEffect(() => {
    function press(event) {
      const isSlash = event.key === "/" && !event.target.matches("input, textarea, select");
      const isChord = event.key === "k" && (event.ctrlKey || event.metaKey);
      if (!(isSlash || isChord) || document.querySelector("dialog")) return;
      event.preventDefault();
      open();
    }
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  }, []);
}

export function Shell({ who }) {
  const { page, name, query } = useStore(route);
  const [isJumping, setJumping] = useState(false);
  const main = useRef();
  const isOperator = who.role === "operator";
  const tools = useTools(isOperator).data?.tools ?? [];
  const pages = isOperator ? PAGES : APPROVALS;
  const current = isOperator ? pages.find((each) => each.page === page) : pages[0];
  const shownName = current?.page === page ? name : "";
  const View = (shownName ? current.one : current?.all) ?? Missing;
  const toContent = () => main.current.focus({ preventScroll: true });

  useJumpKeys(() => setJumping(isOperator));
  useLayoutEffect(() => {
    scrollTo(0, 0);
    toContent();
  }, [page, name]);

  return html`<div class="shell">
    <aside class="sidebar">
      <button class="skip" onClick=${toContent}>Skip to content</button>
      <a class="brand" href=${href("")}><img src="icon.svg" alt="" />toolbus</a>
      ${isOperator &&
      html`<button class="jump-button" aria-label="Jump to" onClick=${() => setJumping(true)}>
        <${Icon} name="search" /><span>Jump to…</span><kbd>/</kbd>
      </button>`}
      <${Navigation} pages=${pages} current=${current} tools=${tools} isOperator=${isOperator} />
      <${Account} who=${who} />
    </aside>
    <main ref=${main} tabindex="-1">
      <${Away} />
      <${Guarded} key="${page}/${name}"><${View} name=${shownName} query=${query} /><//>
    </main>
    ${isJumping && html`<${Jump} pages=${pages} tools=${tools} onClose=${() => setJumping(false)} />`}
    <${Feedback} />
  </div>`;
}
