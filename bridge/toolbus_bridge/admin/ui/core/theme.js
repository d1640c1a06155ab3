// Light or dark: the system's choice, until the reader makes one.

import { Store } from "./store.js";

const KEY = "toolbus.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const current = () => localStorage.getItem(KEY) ?? (systemIsDark.matches ? "dark" : "light");

export const theme = new Store();
theme.watch(() => (document.documentElement.dataset.theme = theme.value));
theme.set(current());
systemIsDark.addEventListener("change", () => theme.set(current()));

export function switchTheme() {
  localStorage.setItem(KEY, theme.value === "dark" ? "light" : "dark");
  theme.set(current());
}
