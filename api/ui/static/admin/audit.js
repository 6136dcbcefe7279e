// Who changed what, newest first.

import { labelled } from "../actions.js";
import { go, linkWith, param, setParams } from "../address.js";
import { may, Refusal } from "../api.js";
import { element, h } from "../dom.js";
import { moment } from "../format.js";
import { empty, stackedTable } from "../widgets.js";

const PAGE_SIZE = 50;
// By its name in the URL and in the API, each filter's label and props.
const FILTERS = {
  action: ["Action", { placeholder: "run.delete, or run" }],
  by: ["By", { placeholder: "a token's name" }],
  project: ["Project", {}],
  subject: ["Subject", { placeholder: "an id, or @alias" }],
  since: ["From (UTC)", { type: "date" }],
  until: ["Before (UTC)", { type: "date" }],
};
const PAGES = { run: "/ui/runs", search: "/ui/searches", listening: "/ui/listening" };

export function openAudit(page, show) {
  function onsubmit(event) {
    event.preventDefault();
    const values = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    setParams({ ...Object.fromEntries(values), cursor: "" });
    show(form, h("p.empty", "Loading…"));
    refresh();
  }
  const field = ([name, [label, props]]) => labelled(label, h("input", { ...props, name, value: param(name) }));
  const form = element("form.filters", { onsubmit }, Object.entries(FILTERS).map(field), h("button", "Filter")); // made once, so that polls leave what is typed

  const refresh = page.poll(async () => {
    const asked = location.search;
    const filters = Object.fromEntries(Object.keys(FILTERS).map((name) => [name, param(name)]));
    let content;
    try {
      content = entries(await page.get("/audit", { ...filters, cursor: param("cursor"), limit: PAGE_SIZE }), Object.values(filters).some(Boolean));
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 422)) throw error;
      content = h("div.callout.bad", { role: "alert" }, error.message);
    }
    if (asked === location.search) show(form, content);
  }, 5);
}

function entries({ items, next_cursor: older }, isFiltered) {
  const turn = (label, cursor) => h("button", { onclick: () => (go(linkWith({ cursor })), scrollTo(0, 0)) }, label);
  return [
    h("section.card.flush", items.length ? stackedTable(["Time", "By", "Action", "Subject", "Project", "Details"], items.map(row)) : empty(isFiltered ? "No entry matches" : "Nothing has been changed yet")),
    h(
      "div.toolbar",
      h("p.muted.intro", !may("admin") && "What concerns tokens and webhooks is shown only to admins."),
      isFiltered && h("a.button", { href: "/ui/admin/audit" }, "Clear the filters"),
      param("cursor") && turn("Newest", ""),
      older && turn("Older", older),
    ),
  ];
}

function row(entry) {
  const only = (name) => entry[name] && h("a", { href: linkWith({ [name]: entry[name], cursor: "" }), title: "Show only these" }, entry[name]);
  const [kind, verb] = entry.action.split(".");
  const { name, ...details } = entry.details;
  const text = (value) => (Array.isArray(value) ? `[${value.map(text).join(", ")}]` : value?.constructor === Object ? JSON.stringify(value) : String(value ?? "none"));
  const changes = kind === "project" && Object.entries(details.before ?? {}).map(([rule, was]) => [rule, `${text(was)} → ${text(details.to?.[rule])}`]);
  const link = name && verb !== "delete" && PAGES[kind] ? h("a.name", { href: `${PAGES[kind]}/${entry.subject}` }, name) : h("span.name", name);
  const detail = ([key, value]) => h("span.detail", h("span.muted", `${key} `), text(value));
  return h(
    "tr",
    { key: entry.id },
    h("td", h("time", { datetime: entry.time, title: entry.time }, moment(entry.time))),
    h("td", only("by")),
    h("td", h("code", only("action"))),
    h("td.subject", name ? [link, h("small", only("subject"))] : only("subject")),
    h("td", only("project")),
    h("td.wrap.grow", (changes || Object.entries(details)).map(detail)),
  );
}
