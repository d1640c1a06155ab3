// A tool's policy with the origin of each value, and the limits that can be changed live.

import { change, path } from "../../core/api.js";
import { duration, size } from "../../core/format.js";
import { html, useState } from "../../core/view.js";
import { Action } from "../../parts/action.js";
import { Card } from "../../parts/layout.js";
import { Table } from "../../parts/table.js";
import { visible } from "../../parts/text.js";
import { confirmed } from "./confirmed.js";

const DURATIONS = [
  "max_wait",
  "timeout",
  "deadline",
  "fallback_after",
  "repeat_window",
  "backoff",
  "max_backoff",
  "breaker_cooldown",
  "cache",
];
const LABELS = {
  rate: "Rate, such as 20/s or 600/min",
  burst: "Burst",
  concurrency: "Concurrency",
};

function shown(key, value) {
  if ((value ?? "").length === 0) return "none";
  if (DURATIONS.includes(key)) return duration(value);
  if (key === "max_result") return size(value);
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

const isLive = (setting) => setting.source === "operator";
const isDefault = (setting) => setting.source === "default";
const toned = (setting, content) =>
  html`<span class=${isDefault(setting) ? "faint" : ""}>${content}</span>`;
const overridden = ({ key, overrides }) =>
  html`<small>in place of ${shown(key, overrides)}</small>`;
const COLUMNS = [
  ["Setting", (each) => html`<span class="id">${toned(each, each.key)}</span>`, "tight"],
  [
    "Value",
    (each) =>
      html`${toned(each, visible(shown(each.key, each.value)))}${isLive(each) && overridden(each)}`,
  ],
  ["Comes from", (each) => toned(each, visible(each.origin))],
];

export function Policy({ tool: { name, policy } }) {
  const settings = Object.fromEntries(policy.map((each) => [each.key, each]));
  const shared = settings.limit?.value;
  const pick = (keys, prefix = "") => keys.map((key) => ({ ...settings[prefix + key], key }));
  return html`<div class="columns uneven">
    <${Card} title="Policy" flush>
      <${Table} columns=${COLUMNS} rows=${policy.toSorted((a, b) => isDefault(a) - isDefault(b))} id=${(each) => each.key} />
    <//>
    <div class="stack">
      ${
        shared &&
        html`<${Limits} key="shared" title="The shared limit ${shared}" whose="every tool under ${shared}"
        url=${path`admin/limits/${shared}`} settings=${pick(["rate", "burst"], "limit.")} />`
      }
      <${Limits} key="own" title="Its own limits" whose=${name}
        url=${path`admin/tools/${name}/limits`} settings=${pick(["rate", "burst", "concurrency"])} />
    </div>
  </div>`;
}

function Limits({ title, whose, url, settings }) {
  const [typed, setTyped] = useState({});
  const changes = settings.filter(({ key }) => typed[key]?.trim());
  const entered = (key, text = typed[key].trim()) =>
    /^\d+$/.test(text) && key !== "rate" ? Number(text) : text;

  async function apply() {
    const body = Object.fromEntries(changes.map(({ key }) => [key, entered(key)]));
    const answer = await change("PUT", url, { body });
    setTyped({});
    return confirmed(answer, `The new limits hold for ${whose}.`);
  }

  const restore = async () =>
    confirmed(await change("DELETE", url), "The configured limits hold again.");
  const askToApply = changes.length > 0 && {
    title: `Change the limits of ${whose}?`,
    body: changes.map(
      ({ key, value }) =>
        html`<p><code>${key}</code> from ${shown(key, value)} to <b>${entered(key)}</b></p>`,
    ),
  };
  const askToRestore = {
    title: `Restore the configured limits of ${whose}?`,
    body: html`<p>Every live change to them is taken back.</p>`,
  };
  const field = ({ key, value }) => html`<label key=${key} class="field">${LABELS[key]}
    <input placeholder=${shown(key, value)} value=${typed[key] ?? ""}
      onInput=${({ target }) => setTyped({ ...typed, [key]: target.value })} />
  </label>`;
  return html`<${Card} title=${title}>
    <form onSubmit=${(event) => event.preventDefault()}>
      ${settings.map(field)}
      <small>A change holds on all workers until it is taken back.</small>
      <div class="actions">
        <${Action} label="Change limits" style="primary" submits isOff=${!changes.length} ask=${askToApply} run=${apply} />
        ${settings.some(isLive) && html`<${Action} label="Restore" ask=${askToRestore} run=${restore} />`}
      </div>
    </form>
  <//>`;
}
