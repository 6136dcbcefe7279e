// Doing things: buttons that know the reader's role, dialogs, and word of what came of it.

import { may, Refusal, Unreachable } from "./api.js";
import { element, h, render } from "./dom.js";
import { icon } from "./icons.js";

export function toast(message, tone = "good") {
  const toasts = document.getElementById("toasts");
  if ([...toasts.children].some((one) => one.textContent === message)) return;
  const node = toasts.appendChild(element("div.toast", { class: tone }, message));
  setTimeout(() => node.remove(), tone === "bad" ? 10_000 : 3000);
}

export function expected(error) {
  if (error instanceof Refusal || error instanceof Unreachable) return error;
  throw error;
}

/** The props of a control that needs a role. */
export const needs = (role) => (may(role) ? {} : { disabled: true, title: `This needs the role ${role}` });

/** Buttons that take each other's place share a `key`, so that the focus stays. */
export function actionButton(label, act, { symbol, tone, role = "member", disabled, key = label } = {}) {
  const onclick = () => Promise.resolve().then(act).catch((error) => error.name === "AbortError" || toast(expected(error).message, "bad"));
  return h("button", { key, type: "button", class: tone, onclick, disabled, ...needs(role) }, symbol && icon(symbol), label);
}

export function copyButton(label, text) {
  // The clipboard is there only on https and on localhost.
  const onclick = () => navigator.clipboard.writeText(text).then(() => toast("Copied"), (error) => toast(error.message, "bad"));
  return navigator.clipboard && h("button.quiet.square", { type: "button", "aria-label": label, title: label, onclick }, icon("copy"));
}

export const labelled = (label, control, help) => h("label.field", h("span", label), control, help && h("small", help));

/** A modal form. `act` gets its values by name; if the API refuses, the dialog stays and says why. */
export function dialog(title, content, { confirm, act, tone = "primary" } = {}) {
  const node = document.body.appendChild(element("dialog", { "aria-label": title, onclose: () => node.remove() }));
  const fields = element("div.stack", content); // made once, so that a refusal leaves what was typed
  async function onsubmit(event) {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    draw("", true);
    try {
      await act(values);
      node.close();
    } catch (error) {
      draw(expected(error).message);
    }
  }
  function draw(problem, disabled = false) {
    const close = h("button", { type: "button", onclick: () => node.close() }, "Close");
    const buttons = h("footer", close, confirm && h("button", { class: tone, disabled }, confirm));
    render(node, h("form", { onsubmit }, h("h2", title), fields, h("p.problem", { role: "alert" }, problem), buttons));
  }
  draw();
  node.showModal();
}
