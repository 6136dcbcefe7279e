// The list of runs. The API filters, sorts and pages it, so its length does not matter.

import { allParams, linkWith, param, params, setParams } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { byName, counted, whole } from "../format.js";
import { icon } from "../icons.js";
import { COLUMNS, columnsFor, heading, isSortedBy, narrowed, orderText, reversed, sortParam } from "../list/columns.js";
import { keepPlace } from "../place.js";
import { empty, searchBox, select } from "../widgets.js";
import { MOST_COMPARED } from "./compare.js";

const PAGE_SIZE = 50;
const STATES = ["running", "queued", "starting", "publishing", "paused", "succeeded", "failed", "cancelled"];
const FILTERS = ["q", "state", "method", "project", "owner", "tag"];

const selected = new Set(); // outlasts a search, and a visit to a run
const pageNumber = () => (/^[1-9]\d{0,8}$/.test(param("page")) ? Number(param("page")) : 1);
const isFiltered = () => allParams().some(([name, value]) => FILTERS.includes(name) && value.trim());

export function openRuns(page) {
  const findPlace = keepPlace(page);
  let list;
  let facets = { methods: [], projects: [], owners: [], tags: [], scores: [], metrics: [] };

  const refresh = page.poll(async () => {
    const query = Object.fromEntries([...FILTERS, "sort"].map((name) => [name, params(name)]));
    const offset = (pageNumber() - 1) * PAGE_SIZE;
    const [runs, count] = await Promise.all([page.get("/runs", { ...query, offset, limit: PAGE_SIZE }), page.get("/runs/count", query)]);
    if (count.total !== list?.total) refreshFacets();
    list = { ...runs, ...count, offset };
    draw();
    findPlace();
  }, 3);
  const refreshFacets = page.poll(async () => {
    facets = await page.get("/runs/facets");
    if (list) draw();
  }, 30);

  function filter(changes) {
    setParams({ ...changes, page: null });
    refresh();
    draw();
  }

  function choose(id, isChosen) {
    selected[isChosen ? "add" : "delete"](id);
    draw();
  }

  function toolbar() {
    return h(
      "div.toolbar",
      h("h1", "Runs"),
      h("span.muted", { role: "status" }, counted(list.total, "run"), isFiltered() && (list.total === 1 ? " matches" : " match")),
      h("span.spacer"),
      selected.size > 0 && h("button.quiet", { onclick: () => (selected.clear(), draw()) }, "Clear"),
      selected.size > 1
        ? h("a.button", { href: withQuery("/ui/compare", { run: [...selected] }) }, icon("curves"), `Compare ${selected.size}`)
        : h("button", { disabled: true, title: "Select two runs or more" }, icon("curves"), "Compare"),
      h("a.button.primary", { href: "/ui/submit" }, icon("plus"), "New run"),
    );
  }

  function menu(name, values) {
    const options = [...new Set([...values, ...params(name)])].filter(Boolean).map((value) => [value]);
    const props = { key: name, class: param(name) && "chip", "aria-label": name, value: param(name), onchange: (event) => filter({ [name]: event.target.value }) };
    return select(props, [["", `Any ${name}`], ...options]);
  }

  /** The menu holds the last tag, and any before it are chips. So arrow keys can go through it. */
  function tagMenu() {
    const [earlier, last = ""] = [params("tag").slice(0, -1), params("tag").at(-1)];
    const options = [...new Set([...facets.tags, last])].filter((tag) => tag && !earlier.includes(tag)).sort(byName);
    const chip = (tag) => h("a.button.chip", { key: tag, href: narrowed("tag", params("tag").filter((one) => one !== tag)), title: "Remove this filter" }, `tag: ${tag}`, icon("close"));
    const props = { key: "tag", class: last && "chip", "aria-label": "tag", value: last, onchange: (event) => filter({ tag: [...earlier, event.target.value] }) };
    return [earlier.map(chip), select(props, [["", "Any tag"], ...options])];
  }

  function sorting() {
    const { order } = list;
    const own = COLUMNS.find((column) => isSortedBy(column, order));
    const group = (label, kind, names) => {
      const all = new Set([...names, ...(!own && order.kind === kind ? [order.name] : [])]);
      return all.size > 0 && h("optgroup", { key: label, label }, [...all].map((value) => h("option", { key: value, value }, value)));
    };
    const options = [
      COLUMNS.map(({ label, sort }) => h("option", { value: sort }, label)),
      group("Scores", "score", facets.scores),
      group("Metrics", "metric", facets.metrics.filter((name) => name !== "train/loss")),
    ];
    const asked = sortParam().replace(/^-/, "");
    const value = COLUMNS.find((column) => isSortedBy(column, { name: asked }))?.sort ?? (asked === "loss" && own ? own.sort : asked);
    return h(
      "div.line.sorting",
      h("label.inline", "Sort by", h("select", { value, onchange: (event) => filter({ sort: event.target.value }) }, options)),
      h("button", { title: "Reverse the order", onclick: () => filter({ sort: reversed(sortParam()) }) }, icon("reverse"), orderText(order)),
    );
  }

  function filters() {
    return h(
      "div.toolbar.narrowing",
      searchBox("Search by name, id or tag", param("q"), (q) => filter({ q })),
      menu("state", STATES),
      ["method", "project", "owner"].map((name) => menu(name, facets[`${name}s`].toSorted(byName))),
      tagMenu(),
      isFiltered() && h("a.button.quiet", { href: withQuery("/ui", { sort: param("sort") }) }, "Clear the filters"),
      sorting(),
    );
  }

  function table() {
    const columns = columnsFor(list.order);
    const row = (run) => {
      const checked = selected.has(run.id);
      const box = { type: "checkbox", "aria-label": `Select ${run.name}`, checked, disabled: !checked && selected.size >= MOST_COMPARED };
      const cells = columns.map((column) => h("td", { class: `${column.kind}${isSortedBy(column, list.order) ? " sorted" : ""}` }, column.cell(run)));
      return h("tr", { key: run.id, class: checked && "chosen" }, h("td.pick", h("input", { ...box, onchange: (event) => choose(run.id, event.target.checked) })), cells);
    };
    const head = h("thead", h("tr", h("td.pick"), columns.map((column) => heading(column, list.order))));
    return h("div.scroll", h("table.runs", { "data-sort": list.order.name }, head, h("tbody", list.items.map(row))));
  }

  function draw() {
    const warnings = (list.warnings ?? []).map((warning) => h("div.callout", warning));
    page.show("Runs", toolbar(), filters(), warnings, h("div.card.flush", list.items.length ? table() : nothing(list)), pager(list));
  }
}

function pager({ items, offset, total }) {
  if (!items.length || total <= PAGE_SIZE) return null;
  const number = offset / PAGE_SIZE + 1;
  const turn = (label, to, isThere) => (isThere ? h("a.button", { key: label, href: linkWith({ page: to > 1 ? to : null }) }, label) : h("button", { key: label, disabled: true }, label));
  return h(
    "nav.toolbar.centred",
    { "aria-label": "Pages of the list" },
    turn("Previous page", number - 1, number > 1),
    h("span.muted", `${whole(offset + 1)}–${whole(offset + items.length)} of ${whole(total)}`),
    turn("Next page", number + 1, offset + items.length < total),
  );
}

function nothing({ total }) {
  if (total > 0) return empty("The list ends before this page", h("a.button", { href: linkWith({ page: Math.ceil(total / PAGE_SIZE) }) }, "Go to its last page"));
  if (isFiltered()) return empty("No run matches", "A run must pass every filter.");
  return empty(
    "No runs yet",
    "Start from a preset here, or make a small data set and train on it from a terminal:",
    h("code.block", "dalsegno init audio_ssl first\ndalsegno submit first/run.yaml"),
    h("a.button.primary", { href: "/ui/submit" }, "Submit a run"),
  );
}
