// Who is signed in: `{ role, name }`, or `{ role: null, reason }`. Null until the bridge has said.

import { get, rejection, token } from "./api.js";
import { Store } from "./store.js";

export const session = new Store(null);

/** Without a token, this is let in by an open bridge or for a client certificate. */
export async function signIn(given) {
  if (given) token.set(given);
  try {
    const who = await get("ui/session");
    if (who.role) session.set(who);
    // Whoever has shown no credentials yet has made no mistake.
    else signOut((token.get() || who.certificate) && who.reason);
  } catch (error) {
    session.set({ role: null, reason: error.message });
  }
}

export function signOut(reason) {
  token.forget();
  session.set({ role: null, reason });
}

rejection.watch(() => signOut(rejection.value.message));
