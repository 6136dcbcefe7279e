// Who may get in.

import { actionButton, dialog, labelled } from "../actions.js";
import { request, viewer } from "../api.js";
import { element, h } from "../dom.js";
import { byName, moment } from "../format.js";
import { badge, select, stackedTable, when } from "../widgets.js";
import { intro, rowButtons, showOnce } from "./parts.js";

const DAY_MS = 86_400_000;
const ROLES = { viewer: "reads", member: "also submits, changes and votes", admin: "also manages the cluster", worker: "for a node's worker" };

export function openTokens(page, show) {
  const refresh = page.poll(async () => {
    const tokens = await page.all("/tokens");
    tokens.sort((one, other) => byName(one.name, other.name));
    show(
      intro("One for each person, CI job and pool of workers. Its name is what the accounts and projects go by.", actionButton("New token", () => create(tokens, refresh), { symbol: "plus", tone: "primary" })),
      h("section.card.flush", stackedTable(["Name", "Role", "Made", "Expires", ""], tokens.map((token) => row(token, refresh)))),
    );
  }, 5);
}

function row(token, refresh) {
  const effects = [
    h("p", `It stops working within seconds, for good. ${token.role === "worker" ? "Workers that use it lose their jobs." : "The runs that it submitted go on."}`),
    token.name === viewer.name && token.role === viewer.role && h("div.callout.warn", "You are signed in under this name, so this may sign you out."),
  ];
  const revoke = () => dialog(`Revoke ${token.name}?`, effects, { confirm: "Revoke the token", tone: "danger", act: () => request("DELETE", `/tokens/${token.id}`).then(refresh) });
  const expiry = !token.expires_at ? h("span.muted", "never") : h("span.line", moment(token.expires_at), Date.parse(token.expires_at) <= Date.now() && badge("expired", "failed"));
  return h(
    "tr",
    { key: token.id },
    h("td.subject", h("span.name", token.name), h("small", token.id)),
    h("td", h("span.line", token.role, token.run_code && h("span.tag", "runs code"))),
    h("td", when(token.created_at)),
    h("td.grow", expiry),
    rowButtons(actionButton("Revoke", revoke)),
  );
}

function create(tokens, refresh) {
  async function act({ name, role, days, code }) {
    const body = { name: name.trim(), role, run_code: Boolean(code), expires_at: days ? new Date(Date.now() + days * DAY_MS).toISOString() : null };
    const issued = await request("POST", "/tokens", { body });
    refresh();
    showOnce(`The token of ${issued.name}`, "Token", issued.token, ["It signs in here, and is what ", h("code", "DALSEGNO_TOKEN"), " takes."]);
  }
  const namesake = element("div.callout.warn", { hidden: true }, "A token has this name already. The two will count as one person, in projects, votes and accounts.");
  const oninput = (event) => (namesake.hidden = !tokens.some((token) => token.name === event.target.value.trim()));
  const fields = [
    labelled("Name", h("input", { name: "name", required: true, maxlength: 100, pattern: ".*\\S.*", autocomplete: "off", oninput })),
    namesake,
    labelled("Role", select({ name: "role", value: "member" }, Object.entries(ROLES).map(([role, what]) => [role, `${role}: ${what}`]))),
    labelled("Days until it expires", h("input", { name: "days", type: "number", min: 1, max: 36_500, placeholder: "never" })),
    h("div", h("label.line", h("input", { name: "code", type: "checkbox" }), "It may run its own code"), h("small", "It can then do whatever a worker's account can, and set secrets.")),
  ];
  dialog("New token", fields, { confirm: "Make the token", act });
}
