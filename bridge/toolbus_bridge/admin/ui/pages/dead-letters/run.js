// Replays or drops many letters, each by a request of its own. The bridge deals with each letter
// as a whole, so an interruption loses nothing. The command's bulk.py follows the same rules.

import { change, path } from "../../core/api.js";
import { refresh } from "../../core/live.js";
import { aboutCall, textOf } from "../../core/mcp.js";
import { Store } from "../../core/store.js";

/** So many of a tool's replays may fail in a row before the rest of its letters are skipped. */
export const GIVE_UP_AFTER = 5;
const ABOUT_ONE_LETTER = [409, 410];

/** The run that is under way, or whose summary is still shown. It belongs to no page. */
export const latestRun = new Store(null);

addEventListener("beforeunload", (event) => {
  if (latestRun.value?.isOver === false) event.preventDefault();
});

/** Whoever watches it hears of each letter. */
export class Run extends Store {
  succeeded = [];
  failed = [];
  skipped = [];
  /** Those of `succeeded` that were dropped too late to stop their replay. */
  tooLate = [];
  /** Why it ended early. */
  stopped = null;
  isOver = false;
  #failures = new Map();
  #nextTurn = 0;
  #wakers = new Set();

  /** `action` is "replay" or "drop". */
  constructor(action, total) {
    super({});
    Object.assign(this, { action, total });
  }

  skip(letter, reason) {
    this.skipped.push({ letter, reason });
  }

  stop(reason) {
    this.stopped ??= reason;
    for (const wake of this.#wakers) wake();
    this.set({});
  }

  async through(letters, { rate, concurrency }) {
    const pending = letters.values();
    await Promise.all(Array.from({ length: concurrency }, () => this.#work(pending, rate)));
    this.isOver = true;
    this.set({});
    await refresh();
  }

  async #work(pending, rate) {
    for (const letter of pending) {
      if (!this.#reasonToSkip(letter)) await this.#turn(rate);
      const reason = this.#reasonToSkip(letter);
      if (reason) this.skip(letter, reason);
      else await this.#send(letter);
    }
  }

  #reasonToSkip({ tool }) {
    if (this.stopped) return "The run was stopped before its turn.";
    return this.#hasGivenUp(tool) && `${tool} still fails: ${GIVE_UP_AFTER} replays in a row did.`;
  }

  #hasGivenUp(tool) {
    return this.#failures.get(tool) >= GIVE_UP_AFTER;
  }

  async #turn(rate) {
    const wait = Math.max(this.#nextTurn - performance.now(), 0);
    this.#nextTurn = performance.now() + wait + 1000 / rate;
    let wake;
    await new Promise((resolve) => {
      wake = resolve;
      this.#wakers.add(wake);
      setTimeout(wake, wait);
    });
    this.#wakers.delete(wake);
  }

  async #send(letter) {
    try {
      await (this.action === "drop" ? this.#drop(letter) : this.#replay(letter));
    } catch ({ status, message }) {
      const reason = status === 0 ? `${message} Check whether it was done.` : message;
      if (status === 404) this.skip(letter, "There is no such dead letter any more.");
      else this.#fail({ letter, reason });
      if (![404, ...ABOUT_ONE_LETTER].includes(status)) this.stop(message);
    }
    this.set({});
  }

  async #drop(letter) {
    const { replay } = await change("DELETE", path`admin/dead/${letter.id}`);
    this.succeeded.push({ letter });
    if (replay && replay.state !== "stopped")
      this.tooLate.push({ letter, call: replay.call, reason: "Its replay was not stopped." });
  }

  async #replay(letter) {
    const query = { force: letter.needs_force };
    const result = await change("POST", path`admin/dead/${letter.id}/replay`, { query });
    const call = aboutCall(result).id;
    if (result.isError) return this.#fail({ letter, call, reason: textOf(result).slice(0, 400) });
    this.succeeded.push({ letter, call });
    if (!this.#hasGivenUp(letter.tool)) this.#failures.delete(letter.tool);
  }

  #fail(entry) {
    const { tool } = entry.letter;
    this.failed.push(entry);
    if (this.action === "replay") this.#failures.set(tool, (this.#failures.get(tool) ?? 0) + 1);
  }
}
