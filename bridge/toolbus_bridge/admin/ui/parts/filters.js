// Controls whose state is a parameter in the page's URL.

import { count, words } from "../core/format.js";
import { filter, hrefWith, route } from "../core/router.js";
import { useStore } from "../core/store.js";
import { html, useLayoutEffect, useRef, useState } from "../core/view.js";
import { Icon } from "./icon.js";

const useParameter = (name) => useStore(route).query[name] ?? "";

export function Search({ name, label }) {
  const value = useParameter(name);
  const [typed, setTyped] = useState(value);
  const timer = useRef();
  useLayoutEffect(() => setTyped((typed) => (typed.trim() === value ? typed : value)), [value]);
  useLayoutEffect(() => () => clearTimeout(timer.current), []);

  function type({ target }) {
    setTyped(target.value);
    clearTimeout(timer.current);
    timer.current = setTimeout(() => filter({ [name]: target.value.trim() }), 200);
  }

  return html`<label class="search">
    <${Icon} name="search" />
    <input type="search" aria-label=${label} placeholder=${label} spellcheck=${false}
      maxlength="256" value=${typed} onInput=${type} />
  </label>`;
}

export function Select({ name, label, values, say = words }) {
  const choose = ({ target }) => filter({ [name]: target.value });
  return html`<select aria-label=${label} value=${useParameter(name)} onChange=${choose}>
    <option value="">${label}</option>
    ${values.map((value) => html`<option value=${value}>${say(value)}</option>`)}
  </select>`;
}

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
