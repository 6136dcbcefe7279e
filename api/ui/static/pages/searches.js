// The list of searches, or one of them.

import { linkWith, param, setParams } from "../address.js";
import { h } from "../dom.js";
import { NONE, number, whole } from "../format.js";
import { icon } from "../icons.js";
import { keepPlace } from "../place.js";
import { aim, trialMeter } from "../search/header.js";
import { openSearch } from "../search/search.js";
import { empty, select, stackedTable, stateBadge, when } from "../widgets.js";

const PAGE_SIZE = 25;
const STATES = ["running", "paused", "succeeded", "failed", "cancelled"];
const FILTERS = ["state", "project", "owner"];
const narrowed = (name, value) => linkWith({ [name]: value, cursor: null });

export function openSearches(page, id) {
  if (id) return openSearch(page, id);
  const findPlace = keepPlace(page);

  const refresh = page.poll(async () => {
    const query = Object.fromEntries([...FILTERS, "cursor"].map((name) => [name, param(name)]));
    const { items, next_cursor: older } = await page.get("/searches", { ...query, limit: PAGE_SIZE });
    const onchange = (event) => (setParams({ state: event.target.value, cursor: null }), refresh());
    const chip = (name) => param(name) && h("a.button.chip", { href: narrowed(name, null), title: "Remove this filter" }, `${name}: ${param(name)}`, icon("close"));
    page.show(
      "Searches",
      h("div.toolbar", h("h1", "Searches"), select({ "aria-label": "state", value: param("state"), onchange }, [["", "Any state"], ...STATES]), chip("project"), chip("owner")),
      h("div.card.flush", items.length ? stackedTable(["Search", "State", "Trials ended", "Fields", "Best", "Created"], items.map(row)) : nothing()),
      h("div.toolbar.centred", param("cursor") && h("a.button", { href: linkWith({ cursor: null }) }, "Newest"), older && h("a.button", { key: "older", href: linkWith({ cursor: older }) }, "Older")),
    );
    findPlace();
  }, 3);
}

function row(search) {
  const { id, name, project, owner, plan, best } = search;
  return h(
    "tr",
    { key: id },
    h("td.title", h("a.name", { href: `/ui/searches/${id}` }, name), h("small.line", h("code", id), h("a", { href: narrowed("project", project) }, project))),
    h("td", stateBadge(search)),
    h("td.progress", whole(search.ended_trials), h("span.muted", ` / ${whole(plan.trials)}`), trialMeter(search)),
    h("td.wrap", h("code", Object.keys(plan.space).join(", "))),
    h("td", best ? h("a.strong", { href: `/ui/runs/${best}` }, number(search.best_value)) : h("span.muted", NONE), h("small", aim(search))),
    h("td", when(search.created_at), h("small", h("a", { href: narrowed("owner", owner) }, owner))),
  );
}

function nothing() {
  if ([...FILTERS, "cursor"].some(param)) return empty("No search matches", h("a.button", { href: "/ui/searches" }, "Clear the filters"));
  return empty(
    "No searches yet",
    "A search tries values for some fields of a spec, cuts the poor trials early, and evaluates the best. Start one from a terminal:",
    h("code.block", "dalsegno search run.yaml --space optimizer.lr=log:1e-4:1e-2 --trials 16"),
  );
}
