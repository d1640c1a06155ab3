// The box that goes to any page, tool or call by its name.

import { href } from "../core/router.js";
import { keywords } from "../core/search.js";
import { html, useState } from "../core/view.js";
import { Health } from "../parts/badge.js";
import { Dialog } from "../parts/dialog.js";
import { Icon } from "../parts/icon.js";
import { visible } from "../parts/text.js";

const MOST = 9;
const CALL_ID = /^([0-9a-f-]{16,}|(…|\.{3})?[0-9a-f]{8})$/;

function matches(typed, pages, tools) {
  const text = typed.trim().toLowerCase();
  const all = [
    ...pages.map(({ page, label, icon }) => ({ label, icon, to: href(page) })),
    ...tools.map((tool) => ({
      label: tool.name,
      icon: "tools",
      to: href("tools", tool.name),
      tool,
    })),
  ];
  const isMatch = keywords(text);
  const found = all.filter(({ label }) => isMatch(label));
  const isLater = ({ label }) => !label.toLowerCase().startsWith(text);
  if (text) found.sort((a, b) => isLater(a) - isLater(b) || a.label.length - b.label.length);
  const call = { label: `Call ${text}`, icon: "calls", to: href("calls", text) };
  return [...(CALL_ID.test(text) ? [call] : []), ...found].slice(0, MOST);
}

export function Jump({ pages, tools, onClose }) {
  const [typed, setTyped] = useState("");
  const [place, setPlace] = useState(0);
  const found = matches(typed, pages, tools);

  function go({ to }) {
    onClose();
    location.hash = to;
  }

  function press(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!found.length || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) setPlace((place + step + found.length) % found.length);
    else go(found[place] ?? found[0]);
  }

  function type({ target }) {
    setTyped(target.value);
    setPlace(0);
  }

  const option = (each, at) => html`
    <li key=${each.to} id="jump-${at}" role="option" aria-selected=${at === place} onClick=${() => go(each)}>
      <${Icon} name=${each.icon} /><span>${visible(each.label)}</span>
      ${each.tool && html`<${Health} tool=${each.tool} />`}
    </li>
  `;
  return html`<${Dialog} label="Jump to" style="jump" onClose=${onClose}>
    <input autofocus role="combobox" aria-label="Jump to" aria-expanded="true" aria-controls="jump-list"
      aria-activedescendant="jump-${place}" placeholder="A page, a tool or a call's id"
      spellcheck=${false} value=${typed} onInput=${type} onKeyDown=${press} />
    <ul id="jump-list" role="listbox" aria-label="Matches">${found.map(option)}</ul>
    ${!found.length && html`<p class="empty">Nothing has that name.</p>`}
  <//>`;
}
