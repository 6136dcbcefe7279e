// Keyboard shortcuts.

import { dialog } from "./actions.js";
import { go } from "./address.js";
import { h } from "./dom.js";

const all = (selector) => [...document.querySelectorAll(selector)];

function moveRow(by) {
  const links = all("main tbody a.name");
  const row = document.activeElement.closest("tr");
  links[Math.max(links.findIndex((link) => row?.contains(link)) + by, 0)]?.focus();
}

function moveTab(by) {
  const links = all(".tabs a");
  links[links.findIndex((link) => link.ariaCurrent === "page") + by]?.click();
}

const SHORTCUTS = new Map([
  ["/", ["Search or filter", () => document.querySelector("input.search")?.focus()]],
  ["j", ["Next run in the list", () => moveRow(1)]],
  ["k", ["Previous run in the list", () => moveRow(-1)]],
  ["x", ["Select it for comparison", () => document.activeElement.closest("tr")?.querySelector("[type=checkbox]")?.click()]],
  ["]", ["Next tab", () => moveTab(1)]],
  ["[", ["Previous tab", () => moveTab(-1)]],
  ["g r", ["Go to the runs", () => go("/ui")]],
  ["g e", ["Go to the searches", () => go("/ui/searches")]],
  ["g m", ["Go to the models", () => go("/ui/models")]],
  ["g l", ["Go to the listening tests", () => go("/ui/listening")]],
  ["g c", ["Go to the cluster", () => go("/ui/cluster")]],
  ["g t", ["Go to the teams", () => go("/ui/admin")]],
  ["g s", ["Submit a run", () => go("/ui/submit")]],
  ["?", ["Show these", showShortcuts]],
]);

export function showShortcuts() {
  const rows = [...SHORTCUTS].map(([keys, [what]]) => h("tr", h("td", keys.split(" ").map((key) => h("kbd", key))), h("td", what)));
  const submit = h("tr", h("td", h("kbd", "Ctrl"), h("kbd", "Enter")), h("td", "Submit, from any field of the form"));
  dialog("Keyboard shortcuts", h("table.plain", h("tbody", rows, submit)));
}

export function listenForShortcuts() {
  let previous = "";
  addEventListener("keydown", (event) => {
    const isTyping = event.target.closest("dialog, textarea, select, input:not([type=checkbox], [type=range])");
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    const shortcut = SHORTCUTS.get(`${previous} ${event.key}`) ?? SHORTCUTS.get(event.key);
    previous = event.key;
    if (!shortcut) return;
    event.preventDefault();
    event.stopImmediatePropagation(); // a page may have its own use for the second key of a pair
    previous = "";
    shortcut[1]();
  }, { capture: true });
}
