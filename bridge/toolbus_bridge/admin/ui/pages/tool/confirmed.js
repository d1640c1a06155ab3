import { plural } from "../../core/format.js";

/** The report of an order, which holds only for the workers that have heard it. */
export function confirmed({ unconfirmed = [] }, said) {
  if (!unconfirmed.length) return said;
  const silent = plural(unconfirmed.length, "worker has", "workers have");
  return {
    level: "warning",
    text: `${said} ${silent} not confirmed it yet: ${unconfirmed.join(", ")}.`,
  };
}
