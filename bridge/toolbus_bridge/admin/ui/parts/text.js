// Text that others wrote. Nothing in it can hide, move other text about, or become a script.

import { moment, shortId } from "../core/format.js";
import { pretty } from "../core/json.js";
import { href } from "../core/router.js";
import { html } from "../core/view.js";
import { Icon } from "./icon.js";

const UNSEEN = /((?:(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\u{1d159}])+)/u;
const JSON_TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*":?)/;
const MAX_COLOURED = 100_000;

const escaped = (text) =>
  text.replace(/./gs, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`);

export const hasUnseen = (text) => UNSEEN.test(text);

/** Each character that shows as nothing is spelled out as a JSON escape, and marked. */
export function visible(text) {
  const marked = (part) => html`<mark title="Invisible characters">${escaped(part)}</mark>`;
  return String(text ?? "")
    .split(UNSEEN)
    .map((part, at) => (at % 2 ? marked(part) : part));
}

/** A sentence from the bridge, which puts commands between backticks. */
export const prose = (text) =>
  String(text ?? "")
    .split(/`([^`\n]+)`/)
    .map((part, at) => (at % 2 ? html`<code>${visible(part)}</code>` : visible(part)));

export function Json({ value, label }) {
  const text = pretty(value);
  const coloured = (part, at) =>
    at % 2
      ? html`<span class=${part.endsWith(":") ? "key" : "string"}>${visible(part)}</span>`
      : visible(part);
  const parts = text.length > MAX_COLOURED ? [text] : text.split(JSON_TOKEN);
  return html`<pre class="json" tabindex="0" role="group" aria-label=${label}>${parts.map(coloured)}</pre>`;
}

export const Time = ({ at }) => html`<time datetime=${at} title=${at}>${moment(at)}</time>`;

/** A name that is too long for its place breaks between its words. */
const breakable = (name) =>
  String(name ?? "")
    .split(/(?<=_)/)
    .map((word) => [visible(word), html`<wbr />`]);

export const ToolLink = ({ name }) =>
  html`<a class="name" href=${href("tools", name)}>${breakable(name)}</a>`;

export const Caller = ({ name }) => html`<span class="caller">${visible(name)}</span>`;

export const CallLink = ({ id, page = "calls" }) =>
  html`<a class="id" href=${href(page, id)} title=${id}>${shortId(id)}</a>`;

/** A link to a URL that came as data. Nothing is shown for any scheme but http and https. */
export function ExternalLink({ url, children }) {
  if (!/^https?:\/\//i.test(url ?? "")) return null;
  return html`<a class="button" href=${url} target="_blank" rel="noreferrer">
    ${children}<${Icon} name="external" />
  </a>`;
}
