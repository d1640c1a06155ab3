// A chart over time. Pointing at it, or the arrow keys, read out one step.

import { dayAndMinute, minute, secondsBetween } from "../core/format.js";
import { html, useState } from "../core/view.js";

const HEIGHT = 100;

/** The least round number that is no lower than `value`, and whose half is round too. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].find((factor) => factor * power >= value) * power;
}

/** Each stands on its `floors`. Even the smallest is high enough to be seen. */
const bars = (heights, floors) =>
  heights.map((height, x) => {
    if (!height) return "";
    const floor = HEIGHT - floors[x];
    return `M${x + 0.14} ${floor}v${-Math.max(height, 1.5)}h.72V${floor}z`;
  });

/** Shades each step that was not wholly recorded, which would otherwise pass for a quiet one. */
const gaps = (points) =>
  points.map((point, x) => (point.unrecorded_seconds ? `M${x} 0h1V${HEIGHT}H${x}z` : ""));

/** A step without a value breaks the line. One that stands alone is a dot. */
const line = (heights) =>
  heights.map((height, x) => {
    if (height === null) return "";
    const point = `${x + 0.5} ${HEIGHT - height}`;
    return (heights[x - 1] ?? null) === null ? `M${point}h.001` : `L${point}`;
  });

/**
 * `series` are `{ key, label, style }`: the field of each point, and a class that starts with
 * `bars` or `line`. Bars are stacked. `least` is the lowest top that the axis may have, and `step`
 * the seconds of one point.
 */
export function Chart({ title, summary, points, step, series, format, least }) {
  const [place, setPlace] = useState(null);
  const stacked = series.filter(({ style }) => style.startsWith("bars"));
  const sum = (point, some) => some.reduce((total, { key }) => total + point[key], 0);
  const values = points.flatMap((point) => [
    sum(point, stacked),
    ...series.map(({ key }) => point[key] ?? 0),
  ]);
  const top = ceiling(Math.max(least, ...values));
  const last = points.length - 1;
  const time = secondsBetween(points[0].time, points[last].time) > 86400 ? dayAndMinute : minute;
  const read = points[place];
  const move = (to) => setPlace(Math.min(Math.max(to, 0), last));

  function shape(each) {
    const { key, style } = each;
    const heights = points.map((point) =>
      point[key] === null ? null : (point[key] / top) * HEIGHT,
    );
    const below = stacked.slice(0, stacked.indexOf(each));
    const floors = points.map((point) => (sum(point, below) / top) * HEIGHT);
    const path = stacked.includes(each) ? bars(heights, floors) : line(heights);
    return html`<path class=${style} d=${path.join("")} />`;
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

  const isUnknown = read?.unrecorded_seconds > 0 && !read.calls;
  const lack = read?.unrecorded_seconds < step ? ", partly recorded" : ", not recorded";
  const aside = read ? time(read.time) + (read.unrecorded_seconds ? lack : "") : summary;
  const legend = ({ key, label, style }) => html`<span>
    <i class=${style} />${label}${read && html` <b>${format(isUnknown ? null : read[key])}</b>`}
  </span>`;
  return html`<figure class="card chart">
    <figcaption><h2>${title}</h2><span class="aside">${aside}</span></figcaption>
    <div class="legend" aria-live="polite">${series.map(legend)}</div>
    <div class="y-axis" aria-hidden="true">${[top, top / 2, 0].map((y) => html`<span>${y ? format(y) : 0}</span>`)}</div>
    <svg viewBox="0 0 ${points.length} ${HEIGHT}" preserveAspectRatio="none" tabindex="0" role="img"
      aria-label="${title}: ${summary}. The arrow keys read each step."
      onPointerMove=${point} onPointerLeave=${() => setPlace(null)} onKeyDown=${press}
      onfocus=${() => move(place ?? last)} onblur=${() => setPlace(null)}>
      <path class="gaps" d=${gaps(points).join("")} />
      <path class="grid" d=${[0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${points.length}`).join("")} />
      ${read && html`<rect class="cursor" x=${place} width="1" height=${HEIGHT} />`}
      ${series.map(shape)}
    </svg>
    <div class="x-axis" aria-hidden="true">
      ${[0, last >> 1, last].map((at) => html`<span>${time(points[at].time)}</span>`)}
    </div>
  </figure>`;
}

/** A bar beside a number, as long as its share of the whole. A `level` colours it. */
export const Meter = ({
  share,
  level = "",
}) => html`<span class="meter ${level}" aria-hidden="true">
  ${share > 0 && html`<i style=${{ width: `${Math.min(share, 1) * 100}%` }} />`}
</span>`;
