import { signIn, signOut } from "../core/session.js";
import { html, useLayoutEffect, useRef } from "../core/view.js";
import { Notice } from "../parts/layout.js";

/** People paste a whole header, or a token that a terminal has wrapped. No token has a space. */
const bare = (pasted) =>
  pasted.replace(/^\s*(authorization:\s*)?bearer\s+/i, "").replace(/\s/g, "");

export function SignIn({ reason }) {
  const field = useRef();
  useLayoutEffect(() => {
    document.title = "Sign in · toolbus";
    field.current.focus();
  }, []);

  function submit(event) {
    event.preventDefault();
    const token = bare(field.current.value);
    if (/^[!-~]+$/.test(token)) signIn(token);
    else signOut(token ? "A token has only ASCII characters." : "Enter a token.");
  }

  return html`<main class="sign-in">
    <form class="card" onSubmit=${submit}>
      <div class="brand"><img src="icon.svg" alt="" />toolbus</div>
      <h1>Sign in to the console</h1>
      <div role="alert">${reason && html`<${Notice} level="error" title=${reason} />`}</div>
      <div class="field">
        <label for="token">Token</label>
        <input id="token" ref=${field} type="password" required autocomplete="off"
          aria-describedby="token-hint" />
        <small id="token-hint">An operator's or an approver's. It is kept until you close this tab.</small>
      </div>
      <button class="primary">Sign in</button>
    </form>
  </main>`;
}
