// The table of a search's trials.

import { param, setParams } from "../address.js";
import { toJson } from "../api.js";
import { h } from "../dom.js";
import { NONE, number, whole } from "../format.js";
import { badge, empty, progress, stepOf } from "../widgets.js";
import { brief } from "./scales.js";

const FIRST_ROWS = 100;

export const trialBadge = (trial) => (trial.deleted ? badge("deleted") : trial.outcome === "cut" ? badge("cut") : trial.outcome === "failed" && trial.state === "succeeded" ? badge("failed") : badge(trial.state));
export const trialLink = (trial) => (trial.run_id && !trial.deleted ? h("a.name", { href: `/ui/runs/${trial.run_id}` }, `Trial ${trial.number}`) : h("span.strong", `Trial ${trial.number}`));

function value(trial) {
  if (trial.value == null) return h("span.muted", NONE);
  const where = trial.outcome === "cut" ? `at step ${whole(trial.marks.at(-1).step)}` : !trial.outcome && "so far";
  return [h("span.strong", number(trial.value)), where && h("small", where)];
}

export function trialTable(search, trials, axes, redraw) {
  if (!trials.length) return search.trials.length ? empty("No trial lies within the brushes") : empty("No trial yet", "The first is proposed within seconds.");
  const fields = axes.slice(0, -1);
  const keys = new Map([["rank", (trial) => trial.rank ?? NaN], ["trial", (trial) => trial.number], ...fields.map(({ name, position }) => [name, position])]);
  const asked = param("sort").replace(/^-/, "");
  const [name, sign] = keys.has(asked) ? [asked, param("sort").startsWith("-") ? -1 : 1] : ["rank", 1];
  const key = keys.get(name);
  const ordered = trials.toSorted((a, b) => Number.isNaN(key(a)) - Number.isNaN(key(b)) || sign * (key(a) - key(b)) || a.number - b.number);

  function heading(label, sort, kind) {
    const order = sort === name && (sign > 0 ? "ascending" : "descending");
    const onclick = () => (setParams({ sort: order === "ascending" ? `-${sort}` : sort }), redraw());
    return h("th", { class: kind, "aria-sort": order || null }, h("button.sort", { onclick }, label, order && h("span.arrow", { "aria-hidden": true }, sign > 0 ? "↑" : "↓")));
  }

  function row(trial) {
    const why = (trial.outcome !== "finished" || trial.value == null) && trial.state !== "running" && trial.reason;
    return h(
      "tr",
      { key: trial.number, "data-trial": trial.number, class: trial.rank === 1 && "leading" },
      h("td.num", { "data-label": "Rank" }, trial.rank ?? h("span.muted", NONE)),
      h("td", h("div.line", h("i.swatch.trial", { class: trial.look }), trialLink(trial))),
      h("td.num", { "data-label": search.plan.metric }, value(trial)),
      fields.map((field) => h("td.num", { "data-label": field.label, title: toJson(trial.params[field.name]) }, h("code", brief(trial.params[field.name])))),
      h("td.progress", stepOf(trial), progress(trial)),
      h("td", trialBadge(trial)),
      h("td.wrap.grow.muted", why),
    );
  }

  const shown = param("all") ? ordered : ordered.slice(0, FIRST_ROWS);
  const head = [heading("Rank", "rank", "num"), heading("Trial", "trial"), h("th.num", search.plan.metric), fields.map((field) => heading(field.label, field.name, "num")), h("th", "Steps"), h("th", "State"), h("td")];
  return [
    h("div.scroll.stacked", h("table.trials", h("thead", h("tr", head)), h("tbody", shown.map(row)))),
    shown.length < ordered.length && h("div.toolbar.centred.more", h("button", { onclick: () => (setParams({ all: 1 }), redraw()) }, `Show all ${whole(ordered.length)}`)),
  ];
}
