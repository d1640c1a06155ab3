// A chart over time. Pointing at it, or the arrow keys, read out one step.

import { dayAndMinute, minute, secondsBetween } from "../core/format.js";
import { html, useState } from "../core/view.js";

const HEIGHT = 100;

/** The least round number that is no lower than `value`, and whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= value) * power;
}

const bars = (heights) =>
  heights.map((height, x) =>
    height ? `M${x + 0.14} ${HEIGHT}v${-Math.max(height, 1.5)}h.72V${HEIGHT}z` : "",
  );

/** A step without a value breaks the line. One that stands alone is a dot. */
const line = (heights) =>
  heights.map((height, x) => {
    if (height === null) return "";
    const point = `${x + 0.5} ${HEIGHT - height}`;
    return (heights[x - 1] ?? null) === null ? `M${point}h.001` : `L${point}`;
  });

/**
 * `series` are `{ key, label, style }`: the field of each point, and a class that starts with
 * `bars` or `line`. `least` is the lowest top that the axis may have.
 */
export function Chart({ title, summary, points, series, format, least }) {
  const [place, setPlace] = useState(null);
  const values = points.flatMap((point) => series.map(({ key }) => point[key] ?? 0));
  const top = ceiling(Math.max(least, ...values));
  const last = points.length - 1;
  const time = secondsBetween(points[0].time, points[last].time) > 86400 ? dayAndMinute : minute;
  const read = points[place];
  const move = (to) => setPlace(Math.min(Math.max(to, 0), last));

  function shape({ key, style }) {
    const heights = points.map((point) =>
      point[key] === null ? null : (point[key] / top) * HEIGHT,
    );
    return html`<path class=${style} d=${(style.startsWith("bars") ? bars : line)(heights).join("")} />`;
  }

  function point({ clientX, currentTarget }) {
    const { left, width } = currentTarget.getBoundingClientRect();
    move(Math.floor(((clientX - left) / width) * points.length));
  }

  function press(event) {
    const to = { ArrowLeft: place - 1, ArrowRight: place + 1, Home: 0, End: last }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    move(to);
  }

  const legend = ({ key, label, style }) =>
    html`<span><i class=${style} />${label}${read && html` <b>${format(read[key])}</b>`}</span>`;
  return html`<figure class="card chart">
    <figcaption><h2>${title}</h2><span class="aside">${read ? time(read.time) : summary}</span></figcaption>
    <div class="legend" aria-live="polite">${series.map(legend)}</div>
    <div class="y-axis" aria-hidden="true">${[top, top / 2, 0].map((y) => html`<span>${y ? format(y) : 0}</span>`)}</div>
    <svg viewBox="0 0 ${points.length} ${HEIGHT}" preserveAspectRatio="none" tabindex="0" role="img"
      aria-label="${title}: ${summary}. The arrow keys read each step."
      onPointerMove=${point} onPointerLeave=${() => setPlace(null)} onKeyDown=${press}
      onfocus=${() => move(place ?? last)} onblur=${() => setPlace(null)}>
      <path class="grid" d=${[0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${points.length}`).join("")} />
      ${read && html`<rect class="cursor" x=${place} width="1" height=${HEIGHT} />`}
      ${series.map(shape)}
    </svg>
    <div class="x-axis" aria-hidden="true">
      ${[0, last >> 1, last].map((at) => html`<span>${time(points[at].time)}</span>`)}
    </div>
  </figure>`;
}

/** A bar beside a number, as long as its share of the largest. */
export const Meter = ({ share }) =>
  html`<span class="meter" aria-hidden="true"><i style=${{ width: `${share * 100}%` }} /></span>`;
