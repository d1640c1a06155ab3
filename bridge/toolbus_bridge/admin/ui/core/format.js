// Numbers and times as people read them. What is not known is a dash.

const DASH = "–";
const known = (format) => (value) => (value === null || value === undefined ? DASH : format(value));
const numbers = (options) => known(new Intl.NumberFormat("en", options).format);
const dates = (options) => {
  const { format } = new Intl.DateTimeFormat("en", { hourCycle: "h23", ...options });
  return known((time) => format(new Date(time)));
};

export const count = numbers({ maximumFractionDigits: 0 });
export const compact = numbers({ notation: "compact", maximumSignificantDigits: 3 });
/** Tools report cost in a unit of their own. */
export const cost = known((value) =>
  value.toLocaleString("en", value < 0.01 ? { maximumSignificantDigits: 2 } : CENTS),
);
const CENTS = { minimumFractionDigits: 2, maximumFractionDigits: 2 };

/** Never rounds a few failures away to 100%, or a few calls to 0%. */
export const percent = known((share) => {
  const shown = share > 0 && share < 1 ? Math.min(Math.max(share, 0.001), 0.999) : share;
  return `${Number((shown * 100).toFixed(1))}%`;
});

export const duration = known((seconds) => {
  if (seconds === 0) return "0 s";
  if (seconds < 0.9995) return `${Number((seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3))} ms`;
  if (seconds < 59.5) return `${Number(seconds.toPrecision(2))} s`;
  const whole = Math.round(seconds);
  const [large, small] = UNITS.find(([[size]]) => whole >= size);
  const rest = Math.floor((whole % large[0]) / small[0]);
  return `${Math.floor(whole / large[0])} ${large[1]}${rest ? ` ${rest} ${small[1]}` : ""}`;
});
const [SECOND, MINUTE, HOUR, DAY] = [
  [1, "s"],
  [60, "min"],
  [3600, "h"],
  [86400, "d"],
];
const UNITS = [
  [DAY, HOUR],
  [HOUR, MINUTE],
  [MINUTE, SECOND],
  [SECOND, SECOND],
];

const HOURS = { hour: "2-digit", minute: "2-digit" };
export const minute = dates(HOURS);
export const clock = dates({ ...HOURS, second: "2-digit" });
export const dayAndMinute = dates({ month: "short", day: "numeric", ...HOURS });
export const dateAndMinute = dates({ year: "numeric", month: "short", day: "numeric", ...HOURS });
const dayAndClock = dates({ month: "short", day: "numeric", ...HOURS, second: "2-digit" });

/** In the reader's zone, with the day unless it is today. */
export const moment = known((time) => {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return (isToday ? clock : dayAndClock)(time);
});

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];

export function size(bytes) {
  const unit = Math.min(Math.floor(Math.log2(bytes || 1) / 10), BYTE_UNITS.length - 1);
  return `${(bytes / 1024 ** unit).toFixed(unit && 1)} ${BYTE_UNITS[unit]}`;
}

export const secondsBetween = (start, end) => (new Date(end) - new Date(start)) / 1000;

export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;

/** `breaker_open` as "Breaker open". */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** An id begins with its time, so its end is what tells it from its neighbours. */
export const shortId = (id) => (id.length > 12 ? `…${id.slice(-8)}` : id);
