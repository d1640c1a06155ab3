// Preact, with htm's tagged templates in place of JSX. A value in a template is always text.

// biome-ignore lint/correctness/noUnresolvedImports: The linter does not read vendor/.
import htm from "../vendor/htm.js";
import { h, options } from "../vendor/preact.js";

export { render } from "../vendor/preact.js";
export * from "../vendor/preact-hooks.js";
export const html = htm.bind(h);

// A browser takes the focus from an element that is moved, as a row is when its list is reordered.
options.debounceRendering = (draw) =>
  queueMicrotask(() => {
    const focused = document.activeElement;
    draw();
    if (document.activeElement === document.body) focused?.focus({ preventScroll: true });
  });
