// The names of projects' secrets. No route gives a value.

import { actionButton, dialog, labelled, toast } from "../actions.js";
import { request, viewer, withQuery } from "../api.js";
import { h } from "../dom.js";
import { empty, stackedTable, when } from "../widgets.js";
import { intro, projectNames, rowButtons, suggesting } from "./parts.js";

const pathOf = ({ name, project }) => withQuery(`/secrets/${encodeURIComponent(name)}`, { project });
const isSame = (one, other) => one.name === other.name && one.project === other.project;

export function openSecrets(page, show) {
  const refresh = page.poll(async () => {
    const [secrets, projects] = await Promise.all([page.all("/secrets"), page.all("/projects")]);
    const button = (label, act, options) => actionButton(label, act, { ...options, disabled: !viewer.run_code });
    const remove = (secret) =>
      dialog(`Delete ${secret.name} of ${secret.project}?`, h("p", "Its value cannot be got back, and jobs that name it can no longer start."), {
        confirm: "Delete the secret",
        tone: "danger",
        act: () => request("DELETE", pathOf(secret)).then(refresh),
      });
    const row = (secret) =>
      h(
        "tr",
        { key: pathOf(secret) },
        h("td.subject", h("code.strong", secret.name)),
        h("td", secret.project),
        h("td.grow", when(secret.set_at), ` by ${secret.set_by}`),
        rowButtons(button("Replace", () => replace(secret, refresh)), button("Delete", () => remove(secret))),
      );
    const about = ["A job gets those that its spec lists under ", h("code", "secrets"), " as environment variables. Values are never shown.", !viewer.run_code && " Changing them needs a token that may run code, which yours may not."];
    show(
      intro(about, button("New secret", () => add(secrets, projects, refresh), { symbol: "plus", tone: "primary" })),
      h("section.card.flush", secrets.length ? stackedTable(["Name", "Project", "Set", ""], secrets.map(row)) : empty("No secrets yet")),
    );
  }, 5);
}

// Not a password field, which would drop a key's line breaks, and which browsers offer to remember.
const valueField = () => labelled("Value", h("textarea.masked", { name: "value", rows: 3, required: true, autocomplete: "off", spellcheck: "false" }), "Attempts that start from now on get it.");

async function put(secret, value, refresh) {
  await request("PUT", pathOf(secret), { body: value, headers: { "Content-Type": "text/plain" } });
  toast(`${secret.name} is set`);
  refresh();
}

function replace(secret, refresh) {
  dialog(`Replace ${secret.name} of ${secret.project}`, valueField(), { confirm: "Replace the value", tone: "danger", act: ({ value }) => put(secret, value, refresh) });
}

function add(secrets, projects, refresh) {
  const named = ({ name, project }) => ({ name: name.trim(), project: project.trim() });
  function oninput({ target: { form } }) {
    const isTaken = secrets.some((one) => isSame(one, named(Object.fromEntries(new FormData(form)))));
    form.elements.name.setCustomValidity(isTaken ? "The project has this secret. Use Replace in its row." : "");
  }
  const fields = [
    labelled("Name", h("input", { name: "name", required: true, placeholder: "HF_TOKEN", autocomplete: "off", oninput })),
    labelled("Project", suggesting({ name: "project", required: true, value: "default", oninput }, projectNames(projects))),
    valueField(),
  ];
  dialog("New secret", fields, { confirm: "Set the secret", act: (values) => put(named(values), values.value, refresh) });
}
