// A value that lives outside any page, and redraws what shows it.

import { useLayoutEffect, useState } from "./view.js";

export class Store {
  watchers = new Set();

  constructor(value) {
    this.value = value;
  }

  set(value) {
    if (value === this.value) return;
    this.value = value;
    for (const watcher of this.watchers) watcher();
  }

  /** Returns the function that stops watching. */
  watch(watcher) {
    this.watchers.add(watcher);
    return () => this.watchers.delete(watcher);
  }
}

export function useStore(store) {
  const [, redraw] = useState();
  useLayoutEffect(() => store?.watch(() => redraw({})), [store]);
  return store?.value;
}
