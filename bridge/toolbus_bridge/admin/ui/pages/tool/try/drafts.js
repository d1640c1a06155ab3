// What was typed for each tool, and its last answer. Values can be secrets, so they are kept only
// in memory, and only for the person who typed them.

import { session } from "../../../core/session.js";
import { Store, useStore } from "../../../core/store.js";

const drafts = new Map();
session.watch(() => drafts.clear());

/** The draft, and a function that changes some of its fields, also after the page has gone. */
export function useDraft(tool, first) {
  if (!drafts.has(tool)) drafts.set(tool, new Store(first));
  const draft = drafts.get(tool);
  return [useStore(draft), (changes) => draft.set({ ...draft.value, ...changes })];
}
