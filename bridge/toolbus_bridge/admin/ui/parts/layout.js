// The boxes that pages are made of.

import { html, useEffect } from "../core/view.js";
import { advice } from "./advice.js";
import { Icon } from "./icon.js";
import { prose, visible } from "./text.js";

/** `above` is `[label, href]` of the list that this page belongs to. */
export function Page({ title, above, badge, about, actions, children }) {
  useEffect(() => {
    document.title = `${title} · toolbus`;
  }, [title]);
  return html`
    <header class="page-head">
      <div>
        ${above && html`<a class="above" href=${above[1]}>${above[0]}</a>`}
        <div class="title"><h1>${visible(title)}</h1>${badge}</div>
        ${about && html`<p class="about">${about}</p>`}
      </div>
      <div class="actions">${actions}</div>
    </header>
    ${children}
  `;
}

/** A `flush` card has no padding, for a table or a list that runs from edge to edge. */
export const Card = ({ title, aside, flush, children }) => html`
  <section class="card" aria-label=${title}>
    ${title && html`<header><h2>${title}</h2><div class="aside">${aside}</div></header>`}
    <div class=${flush ? "flush" : "body"}>${children}</div>
  </section>
`;

export const Empty = ({ icon, title, children }) => html`
  <div class="empty">
    ${icon && html`<${Icon} name=${icon} />`} ${title && html`<strong>${title}</strong>`}
    <p>${children}</p>
  </div>
`;

/** What is the matter, and under it what to do. */
export const Notice = ({ level, title, children }) => html`
  <div class="notice ${level}">
    <${Icon} name=${level} />
    <div><strong>${typeof title === "string" ? prose(title) : title}</strong>${children && html`<p>${children}</p>`}</div>
  </div>
`;

export const Warnings = ({ texts = [] }) =>
  texts.map((text) => html`<${Notice} level="warning" title=${text} />`);

/** `facts` has a value for each label. Those that are null or empty are left out. */
export const Facts = ({ facts }) => html`
  <dl class="facts">
    ${Object.entries(facts)
      .filter(([, value]) => value || value === 0)
      .map(([label, value]) => html`<div key=${label}><dt>${label}</dt><dd>${value}</dd></div>`)}
  </dl>
`;

export const Figure = ({ label, value, children }) => html`
  <div class="figure">
    <dt>${label}</dt>
    <dd><strong>${value}</strong><small>${children}</small></dd>
  </div>
`;

export const Loading = () => html`<div class="loading" role="status" aria-label="Loading" />`;

/** Draws the data of `useLive` with `children`, a function, once there is any. */
export function Loaded({ from: { data, error }, children }) {
  // The shell's banner tells of a bridge that is away.
  const isTold = !error || (data && error.status === 0);
  const trouble = isTold
    ? null
    : html`<${Notice} level=${data ? "warning" : "error"} title=${advice(error.message)}>
        ${data && "What follows is the last that was known."}
      <//>`;
  const waiting = !error && html`<${Loading} />`;
  return html`${trouble}${data ? children(data) : waiting}`;
}
