// What a fault left behind: its message at once, and its traceback or stderr folded.

import { plural } from "../core/format.js";
import { useLive } from "../core/live.js";
import { html, useRef, useState } from "../core/view.js";
import { Card, Loaded } from "./layout.js";
import { CallLink, prose, visible } from "./text.js";

const asText = (text) => visible(text.replaceAll("\t", "    "));

function Folded({ label, text, isOpen }) {
  const [said, setSaid] = useState("");
  const block = useRef();

  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      setSaid("Copied");
    } catch {
      // Only pages on HTTPS or loopback may write to the clipboard.
      getSelection().selectAllChildren(block.current);
      setSaid("Selected, for you to copy");
    }
  }

  return html`<details open=${isOpen}>
    <summary>${label}, ${plural(text.split("\n").length, "line")}</summary>
    <pre ref=${block} class="json" tabindex="0" role="group" aria-label=${label}>${asText(text)}</pre>
    <p class="actions">
      <button type="button" class="link" onClick=${copy}>Copy</button>
      <small role="status">${said}</small>
    </p>
  </details>`;
}

/** `of` is the `evidence` of an attempt or a problem. Without any, nothing is drawn. */
export function Evidence({ of }) {
  if (!of) return null;
  const { message, traceback, stderr, is_cut: isCut, like } = of;
  const cut = like
    ? html`Many calls fail alike. Call <${CallLink} id=${like} /> kept more.`
    : "Only this much was kept. The worker's log may have more.";
  return html`<div class="evidence">
    ${message && html`<pre class="message">${asText(message)}</pre>`}
    ${traceback && html`<${Folded} label="Traceback" text=${traceback} />`}
    ${stderr && html`<${Folded} label="The end of its server's stderr" text=${stderr} isOpen />`}
    ${isCut && html`<small>${cut}</small>`}
  </div>`;
}

/** The evidence behind the workers' problems, or behind those of one `tool`. */
export function ExplainedProblems({ tool }) {
  const explained = ({ problem, workers: [first, ...others], evidence }) => html`
    <div key=${problem}>
      ${!tool && html`<p>${prose(problem)}</p>`}
      <small>On ${visible(first)}${others.length > 0 && ` and ${others.length} more`}</small>
      <${Evidence} of=${evidence} />
    </div>
  `;
  const draw = ({ problems }) =>
    problems.length > 0 &&
    html`<${Card} title="What went wrong" aside="Secrets are masked">
      <div class="stack">${problems.map(explained)}</div>
    <//>`;
  const live = useLive("admin/evidence", { tool });
  return (live.data || live.error) && html`<${Loaded} from=${live}>${draw}<//>`;
}
