// Where in the console one does what a command does.

import { href } from "./router.js";

const toolAction = (action) => (_, name) => href("tools", name, { do: action });
const credential = (action) => (_, name) =>
  href("credentials", "", { do: name && `${action}-${name}` });
const letters = ({ tool, caller, kind, since }) => href("dead", "", { tool, caller, kind, since });

/** By the command's words. Each is given its options, and then its arguments. */
const PLACES = {
  status: (options, tool) => (options.all ? href("workers") : href(tool ? "tools" : "", tool)),
  tools: () => href("tools"),
  callers: () => href("callers"),
  storage: () => href("storage"),
  pause: toolAction("pause"),
  resume: toolAction("resume"),
  forget: toolAction("forget"),
  check: toolAction("check"),
  "reset-breaker": toolAction("reset-breaker"),
  "empty-cache": toolAction("empty-cache"),
  // A shared limit is changed on the page of any tool that is under it.
  limit: (options, tool = options.about) => href("tools", tool, { tab: "policy" }),
  drain: (_, worker) => href("workers", "", { find: worker }),
  calls: ({ tool, caller, state, kind }, id) => href("calls", id, { tool, caller, state, kind }),
  audit: (options) => href("audit", "", { tool: options.tool, call_id: options["call-id"] }),
  "dead list": letters,
  "dead show": (_, id) => href("dead", id),
  "dead replay": (options, id) => (id ? href("dead", id, { do: "replay" }) : letters(options)),
  "approvals show": (_, id) => href("approvals", id),
  "approvals approve": (_, id) => href("approvals", id),
  "approvals deny": (_, id) => href("approvals", id),
  "approvals withdraw": (_, id) => href("approvals", id),
  approvals: () => href("approvals"),
  credentials: () => href("credentials"),
  "credentials set": credential("set"),
  "credentials remove": credential("remove"),
  "credentials login": (_, name) => href("credentials", "", { connect: name }),
  "pins diff": (_, tool) => href("tools", tool, { tab: "pin" }),
};
const OPTION = / --([a-z-]+)(?: (?!--)(\S+))?/g;
/** Such as ID, which stands for a value that the reader has to fill in. */
const PLACEHOLDER = /^(ID|TOOL|NAME|TARGET|WORKER)$/;

/**
 * The address for a line such as `toolbus resume greet`, or null if the console has none. `about`
 * is the tool that the line was said about.
 */
export function placeOf(command, about) {
  const given = (value) => (PLACEHOLDER.test(value) ? "" : value);
  const pairs = [...command.matchAll(OPTION)].map(([, name, value]) => [
    name,
    given(value ?? true),
  ]);
  const [program, ...words] = command.replace(OPTION, "").split(" ").map(given);
  const length = [2, 1].find((length) => Object.hasOwn(PLACES, words.slice(0, length).join(" ")));
  if (program !== "toolbus" || !length) return null;
  const place = PLACES[words.slice(0, length).join(" ")];
  return place({ about, ...Object.fromEntries(pairs) }, ...words.slice(length));
}
