// Controls whose state is a parameter in the page's URL.

import { count, words } from "../core/format.js";
import { filter, hrefWith, route } from "../core/router.js";
import { useStore } from "../core/store.js";
import { html, useLayoutEffect, useRef, useState } from "../core/view.js";
import { Icon } from "./icon.js";
import { visible } from "./text.js";

const AGES = {
  "15m": "Last 15 minutes",
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
};

const useParameter = (name) => useStore(route).query[name] ?? "";

/** A page's one search box. It sets `find`, which core/search.js or the bridge matches. */
export function Search({ label }) {
  const value = useParameter("find");
  const [typed, setTyped] = useState(value);
  const timer = useRef();
  useLayoutEffect(() => setTyped((typed) => (typed.trim() === value ? typed : value)), [value]);
  useLayoutEffect(() => () => clearTimeout(timer.current), []);

  function type({ target }) {
    setTyped(target.value);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => filter({ find: target.value.trim() }), 200);
  }

  return html`<label class="search">
    <${Icon} name="search" />
    <input type="search" aria-label=${label} placeholder=${label} spellcheck=${false}
      maxlength="256" value=${typed} onInput=${type} />
  </label>`;
}

export function Select({ name, label, values, say = words }) {
  const chosen = useParameter(name);
  // A link can name a value that is not on offer, and the control must not deny that it holds.
  const offered = chosen && !values.includes(chosen) ? [chosen, ...values] : values;
  const choose = ({ target }) => filter({ [name]: target.value });
  return html`<select aria-label=${label} value=${chosen} onChange=${choose}>
    <option value="">${label}</option>
    ${offered.map((value) => html`<option value=${value}>${say(value)}</option>`)}
  </select>`;
}

const sayAge = (age) => (Object.hasOwn(AGES, age) ? AGES[age] : `Since ${age}`);

export const Since = () =>
  html`<${Select} name="since" label="Any time" values=${Object.keys(AGES)} say=${sayAge} />`;

/** `choices` are `[value, label, count]`. `usual` is chosen while the URL names none. */
export function Choices({ name, label, choices, usual = "", style = "choices" }) {
  const chosen = useParameter(name) || usual;
  const link = ([value, text, number]) => html`
    <a key=${value} href=${hrefWith({ [name]: value === usual ? "" : value })}
      aria-current=${value === chosen ? "true" : null}>
      ${text}${number !== undefined && html` <span class="count">${count(number)}</span>`}
    </a>
  `;
  return html`<nav class=${style} aria-label=${label}>${choices.map(link)}</nav>`;
}

/**
 * Says that filters hide rows, names each, and takes them off. `by` lists the page's filters, also
 * those that only a link sets. `shown` and `total` count the rows, where the page knows both.
 */
export function Filtered({ by, shown, total }) {
  const { query } = useStore(route);
  const active = by.filter((name) => query[name]);
  if (!active.length) return null;
  const without = (names) => hrefWith(Object.fromEntries(names.map((name) => [name, ""])));
  const chip = (
    name,
  ) => html`<a key=${name} class="chip" title="Remove this filter" href=${without([name])}>
    <span>${name === "find" ? "Search" : words(name)}: ${visible(query[name])}</span><${Icon} name="close" />
  </a>`;
  const summary =
    total === undefined
      ? "Only what matches is shown."
      : `${count(shown)} of ${count(total)} shown.`;
  return html`<div class="filtered" role="status" aria-label="Filters">
    <span>${summary}</span>${active.map(chip)}<a href=${without(active)}>Show all</a>
  </div>`;
}
