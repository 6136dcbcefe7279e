// Where the service sends its news, and whether that arrives.

import { actionButton, dialog, labelled } from "../actions.js";
import { request } from "../api.js";
import { h } from "../dom.js";
import { counted, whole } from "../format.js";
import { badge, empty, select, stackedTable } from "../widgets.js";
import { intro, projectNames, rowButtons, showOnce, suggesting } from "./parts.js";

const EVENTS = { "run.ended": "A run ends", "checkpoint.created": "A checkpoint is saved", "evaluation.ended": "An evaluation ends" };

export function openWebhooks(page, show) {
  const refresh = page.poll(async () => {
    const [hooks, projects] = await Promise.all([page.all("/webhooks"), page.all("/projects")]);
    show(
      intro("Each gets a signed POST at its events, which is repeated until it is accepted or given up.", actionButton("New webhook", () => create(projects, refresh), { symbol: "plus", tone: "primary" })),
      h("section.card.flush", hooks.length ? stackedTable(["Receiver", "Events", "Project", "Delivery", ""], hooks.map((hook) => row(hook, refresh))) : empty("No webhooks yet")),
    );
  }, 5);
}

function row(hook, refresh) {
  const { host } = new URL(hook.url);
  const remove = () =>
    dialog(`Delete the webhook to ${host}?`, h("p", "It gets no more messages.", hook.waiting > 0 && ` It loses the ${counted(hook.waiting, "message")} in its outbox.`), {
      confirm: "Delete the webhook",
      tone: "danger",
      act: () => request("DELETE", `/webhooks/${hook.id}`).then(refresh),
    });
  const backlog = [`${whole(hook.waiting)} waiting`, hook.given_up > 0 && `${whole(hook.given_up)} given up`].filter(Boolean).join(", ");
  return h(
    "tr",
    { key: hook.id },
    // The rest of a URL is often its key, so it is not on the screen unasked.
    h("td.wrap", h("details", h("summary.strong", host), h("code", hook.url)), h("small", `${hook.id} · ${hook.format}`)),
    h("td", hook.events.map((event) => h("div", h("code", event)))),
    h("td", hook.project ?? h("span.muted", "all")),
    h("td.wrap", h("span.line", hook.last_error && badge("failing", "failed"), backlog), hook.last_error && h("small", hook.last_error)),
    rowButtons(actionButton("Delete", remove)),
  );
}

function create(projects, refresh) {
  async function act(values) {
    const body = { url: values.url, format: values.format, project: values.project.trim() || null, events: Object.keys(EVENTS).filter((event) => values[event]) };
    const issued = await request("POST", "/webhooks", { body });
    refresh();
    if (issued.format === "standard") showOnce("The webhook's secret", "Secret", issued.secret, "The receiver checks each message's signature with it.");
  }
  const fields = [
    labelled("URL", h("input", { name: "url", type: "url", required: true, placeholder: "https://", autocomplete: "off" })),
    labelled("Format", select({ name: "format" }, [["standard", "Standard Webhooks"], ["slack", "Slack"]])),
    labelled("Project", suggesting({ name: "project", placeholder: "all" }, projectNames(projects))),
    h("div.field", { role: "group", "aria-label": "Events" }, h("span", "Events"), Object.entries(EVENTS).map(([name, text]) => h("label.line", h("input", { name, type: "checkbox", checked: true }), text))),
  ];
  dialog("New webhook", fields, { confirm: "Add the webhook", act });
}
