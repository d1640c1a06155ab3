// Keeps what is on screen fresh. All who show the same URL share one poll.

import { get } from "./api.js";
import { queryString } from "./router.js";
import { Store, useStore } from "./store.js";
import { useLayoutEffect, useMemo, useRef } from "./view.js";

export const isPaused = new Store(false);
/** New rows would push selected text away before it is copied. */
export const isSelecting = new Store(false);
document.addEventListener("selectionchange", () => isSelecting.set(!getSelection().isCollapsed));

/** When the oldest answer on the page came, if a newer one is overdue. Otherwise null. */
export const staleSince = new Store(null);
const LONGEST_PAUSE = 10_000;
/** For how long an answer may be late. */
const GRACE = 6000;

const isHeld = () => document.hidden || isPaused.value || isSelecting.value;
const feeds = new Map();

class Feed extends Store {
  #timer;
  #latest;
  #dueBy = Infinity;
  answeredAt;

  constructor(url, { every = 2, ...reading }) {
    super({});
    Object.assign(this, { url, every, reading, users: 0 });
  }

  async load({ always = false } = {}) {
    clearTimeout(this.#timer);
    const mine = {};
    this.#latest = mine;
    const isWanted = () => always || !isHeld();
    const began = performance.now();
    const next = isWanted() && (await this.#fetch());
    if (mine !== this.#latest) return;
    // A bridge that is slow to answer is asked less often.
    const took = performance.now() - began;
    const pause = Math.max(this.every * 1000, Math.min(3 * took, LONGEST_PAUSE));
    if (next && isWanted()) {
      if (!next.error) [this.answeredAt, this.#dueBy] = [Date.now(), Date.now() + pause + GRACE];
      this.set(next);
      findStale();
    }
    this.#timer = setTimeout(() => this.load(), pause);
  }

  get isStale() {
    return Boolean(this.value.data) && Date.now() > this.#dueBy;
  }

  async #fetch() {
    try {
      return { data: await get(this.url, this.reading) };
    } catch (error) {
      // What was last known is still of use in an outage, but not once it is gone or forbidden.
      return { data: error.status >= 400 && error.status < 500 ? null : this.value.data, error };
    }
  }

  /** Returns the function that stops using it. */
  use() {
    if (this.users++ === 0) this.load({ always: true });
    return () => {
      if (--this.users) return;
      clearTimeout(this.#timer);
      this.#latest = null;
      feeds.delete(this.url);
    };
  }
}

function findStale() {
  const times = [...feeds.values()].filter((feed) => feed.isStale).map((feed) => feed.answeredAt);
  staleSince.set(times.length ? Math.min(...times) : null);
}

setInterval(findStale, 1000);

function feedOf(url, options) {
  if (!feeds.has(url)) feeds.set(url, new Feed(url, options));
  return feeds.get(url);
}

/**
 * `{ data, error }` of a GET, asked again `every` so many seconds. No `path` asks for nothing.
 * After a change of `query`, the earlier answer stays until the next one has come.
 */
export function useLive(path, query, options = {}) {
  const url = path && path + queryString(query);
  const feed = useMemo(() => (url ? feedOf(url, options) : null), [url]);
  const state = useStore(feed) ?? {};
  useLayoutEffect(() => feed?.use(), [feed]);
  const shown = useRef(state);
  if (!feed || state.data || state.error) shown.current = state;
  return shown.current;
}

/** Asks again now, as after an action. */
export const refresh = () =>
  Promise.all([...feeds.values()].map((feed) => feed.load({ always: true })));

const resume = () => isHeld() || refresh();
document.addEventListener("visibilitychange", resume);
isPaused.watch(resume);
