// What the tabs under Teams have in common.

import { copyButton, dialog } from "../actions.js";
import { h } from "../dom.js";

/** A tab's first line: what it is about, and its buttons. */
export const intro = (text, ...buttons) => h("div.toolbar", h("p.muted.intro", text), buttons);
export const warnings = (lines) => [...new Set(lines)].map((line) => h("div.callout.warn", line));
export const rowButtons = (...buttons) => h("td.buttons", h("div.line.end", buttons));

/** A text field that suggests `names` and takes any other. */
export const suggesting = (props, names) => [
  h("input", { ...props, list: `${props.name}-names`, autocomplete: "off" }),
  h("datalist", { id: `${props.name}-names` }, [...new Set(names)].map((value) => h("option", { value }))),
];

export const projectNames = (projects) => projects.map((one) => one.name).filter((name) => name !== "*");

/** For a secret that the API gives once. It leaves the document with the dialog. */
export function showOnce(title, label, secret, advice) {
  const onkeydown = (event) => event.key === "Enter" && event.preventDefault(); // the press that made it may still repeat
  const field = h("input.once", { readonly: true, value: secret, "aria-label": label, onkeydown, onfocus: (event) => event.target.select() });
  dialog(title, [h("div.callout.warn", "Copy it now. It is not shown again."), h("div.line", field, copyButton("Copy", secret)), h("p.muted", advice)]);
}
