// The blocks of a tool's result. Nothing that one of them names is fetched.

import { count } from "../../../core/format.js";
import { html, useState } from "../../../core/view.js";
import { Notice } from "../../../parts/layout.js";
import { ExternalLink, Json, visible } from "../../../parts/text.js";

/** A browser takes seconds to lay out more. */
const MOST_SHOWN = 200_000;
const PLAYABLE = /^(image|audio)\/[\w.+-]+/i;

/** The file's own type is not passed on, so that the browser can only save it. */
function Download({ name, bytes, children }) {
  function save() {
    const url = URL.createObjectURL(new Blob([bytes()], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href: url, download: name }).click();
    URL.revokeObjectURL(url);
  }

  return html`<button class="link" onClick=${save}>${children}</button>`;
}

export function Text({ text, name = "result.txt" }) {
  const whole = String(text ?? "");
  const rest = html`<small>
    These are the first ${count(MOST_SHOWN)} of ${count(whole.length)} characters.${" "}
    <${Download} name=${name} bytes=${() => whole}>Save all<//>
  </small>`;
  return html`
    <pre class="json" tabindex="0">${visible(whole.slice(0, MOST_SHOWN))}</pre>
    ${whole.length > MOST_SHOWN && rest}
  `;
}

function Binary({ data, mimeType, name = "result" }) {
  const [broken, setBroken] = useState();
  const [type, sort] = PLAYABLE.exec(mimeType) ?? [];
  const shared = { src: `data:${type};base64,${data}`, onError: () => setBroken(data) };
  const bytes = () => Uint8Array.from(atob(data), (character) => character.charCodeAt(0));

  function preview() {
    if (broken === data)
      return html`<${Notice} level="warning" title="The browser cannot show this." />`;
    if (sort.toLowerCase() === "audio") return html`<audio controls ...${shared} />`;
    return html`<img alt="The image that the tool gave" ...${shared} />`;
  }

  return html`
    ${sort && preview()}
    <small>${visible(mimeType ?? "Binary data")} <${Download} name=${name} bytes=${bytes}>Save<//></small>
  `;
}

function Resource({ resource }) {
  const { uri = "", text, blob, mimeType } = resource ?? {};
  const name = String(uri).split("/").at(-1) || undefined;
  const asText = html`<${Text} text=${text} name=${name} />`;
  return html`
    <span class="id">${visible(uri)}</span>
    ${blob === undefined ? asText : html`<${Binary} data=${blob} mimeType=${mimeType} name=${name} />`}
  `;
}

const ResourceLink = ({ uri, name, title, description }) => html`
  <p><b>${visible(title ?? name)}</b> ${visible(description)}</p>
  <span class="id">${visible(uri)}</span>
  <${ExternalLink} url=${uri}>Open<//>
`;

const VIEWS = new Map([
  ["text", ({ text }) => html`<${Text} text=${text} />`],
  ["image", ({ data, mimeType }) => html`<${Binary} data=${data} mimeType=${mimeType} />`],
  ["audio", ({ data, mimeType }) => html`<${Binary} data=${data} mimeType=${mimeType} />`],
  ["resource", Resource],
  ["resource_link", ResourceLink],
]);
const unknown = (block) => html`<${Json} label="Content" value=${block} />`;

export const Block = ({ block }) =>
  html`<div class="block">${(VIEWS.get(block?.type) ?? unknown)(block)}</div>`;
