import { html, useLayoutEffect, useRef } from "../core/view.js";

/** A modal dialog, open while it is drawn. The browser keeps the focus in it, and gives it back. */
export function Dialog({ label, style, onClose, children }) {
  const element = useRef();
  useLayoutEffect(() => {
    const dialog = element.current;
    dialog.showModal();
    return () => dialog.close();
  }, []);
  return html`<dialog ref=${element} class=${style} aria-label=${label} closedby="any" onCancel=${onClose}>
    ${children}
  </dialog>`;
}
