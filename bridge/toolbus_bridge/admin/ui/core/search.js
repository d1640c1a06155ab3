// How every search box matches. Where the bridge searches, toolbus.text.keywords does the same.

// People also type `git_*`, or paste an id as the console shortens it.
const BETWEEN = /[\s*…]+/;

/** A test of a row's texts: each typed word must be part of one, in upper or lower case. */
export function keywords(typed = "") {
  const words = typed.toLowerCase().split(BETWEEN).filter(Boolean);
  return (...texts) => {
    const row = texts.filter(Boolean).join("\n").toLowerCase();
    return words.every((word) => row.includes(word));
  };
}
