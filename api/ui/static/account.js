// The right end of the top bar: theme, shortcuts and sign-out.

import { expected, toast } from "./actions.js";
import { viewer } from "./api.js";
import { h, render } from "./dom.js";
import { icon } from "./icons.js";
import { showShortcuts } from "./keys.js";
import { prefixed } from "./prefix.js";
import { signOut } from "./session.js";

const THEMES = ["auto", "light", "dark"];
const settings = document.documentElement.dataset;
const theme = () => (THEMES.includes(settings.theme) ? settings.theme : "auto");

function nextTheme() {
  settings.theme = THEMES[(THEMES.indexOf(theme()) + 1) % THEMES.length];
  // A cookie, so that the next page arrives in this theme and does not flash the other.
  document.cookie = `dalsegno_theme=${settings.theme}; path=${prefixed("/ui")}; max-age=31536000; samesite=lax`;
  showAccount();
}

export function showAccount() {
  const place = document.getElementById("account");
  const button = (label, symbol, onclick) => h("button.quiet.square", { "aria-label": label, title: label, onclick }, icon(symbol));
  const { name, role } = viewer;
  render(
    place,
    h("span.who", h("span", name), name !== role && h("span.tag", role)),
    button("Keyboard shortcuts", "keys", showShortcuts),
    button(`Theme: ${theme()}`, theme(), nextTheme),
    button("Sign out", "leave", () => signOut().catch((error) => toast(expected(error).message, "bad"))),
  );
}
