// Several runs at once: their curves, scores, samples, and where their specs differ.

import { linkWith, param, params, setParams } from "../address.js";
import { withQuery } from "../api.js";
import { Board } from "../charts/board.js";
import { codeDifferenceTab } from "../code/difference.js";
import { scoresTab } from "../compare/scores.js";
import { specsTab } from "../compare/specs.js";
import { h } from "../dom.js";
import { unlessGone } from "../gone.js";
import { icon } from "../icons.js";
import { Gallery } from "../samples/gallery.js";
import { colour, empty, methodOf, runLink, select, stateBadge, stepOf, swatch, tabs } from "../widgets.js";

export const MOST_COMPARED = 10; // as many as there are colours
// Each takes the page and the means to draw and to load it again. It gives `view(entries)`, and perhaps `load(entries)`.
const TABS = { charts: chartsTab, scores: scoresTab, samples: samplesTab, specs: specsTab, code: codeDifferenceTab };

export function openComparison(page, name = "charts") {
  const ids = [...new Set(params("run"))].slice(0, MOST_COMPARED);
  if (!Object.hasOwn(TABS, name)) return page.fail("Not found", "A comparison has no such view.");
  if (!ids.length) return page.fail("Nothing to compare", "Select runs in the list, then press Compare.");
  const tab = TABS[name](page, draw, page.poll(load, 3));
  const gone = new Set();
  let entries;

  async function load() {
    const runs = await Promise.all(ids.map((id) => !gone.has(id) && unlessGone(page.get(`/runs/${encodeURIComponent(id)}`))));
    ids.forEach((id, index) => runs[index] || gone.add(id));
    const present = runs.map((run, index) => ({ run: run && toldApart(run, runs), color: colour(index) })).filter(({ run }) => run);
    // A run that goes while the tab loads is noticed at the next turn.
    if (present.length && tab.load && (await unlessGone(Promise.resolve(tab.load(present)))) === null) return;
    entries = present;
    draw();
  }

  function legend(id) {
    const { run, color } = entries.find((entry) => entry.run.id === id) ?? {};
    const remove = h("a.button.quiet.square", { href: linkWith({ run: ids.filter((one) => one !== id) }), "aria-label": `Remove ${run?.name ?? id}` }, icon("close"));
    if (!run) return h("div.card.entrant.gone", { key: id }, h("div.line", h("span.name", id), h("span.spacer"), remove), h("small", "This run was deleted, or never existed."));
    return h("div.card.entrant", { key: id }, h("div.line", swatch(color), runLink(run), stateBadge(run), h("span.spacer"), remove), h("small", `${methodOf(run)} · step `, stepOf(run)));
  }

  function draw() {
    const link = (one) => withQuery(`/ui/compare${one === "charts" ? "" : `/${one}`}`, { run: ids });
    const content = entries.length ? tab.view(entries) : h("div.card", empty("None of these runs is left", h("a.button", { href: "/ui" }, "All runs")));
    page.show("Compare", h("h1", "Compare"), h("div.grid.narrow", ids.map(legend)), tabs(name, Object.keys(TABS), link), h("div.stack", { key: name }, content));
  }
}

/** A new run from another's spec has its name too. */
const toldApart = (run, runs) => (runs.some((other) => other && other !== run && other.name === run.name) ? { ...run, name: `${run.name} (${run.id})` } : run);

function chartsTab(page) {
  const board = new Board(page);
  const forks = (entries) => entries.filter(({ run }) => run.forked_from).map(({ run }) => ({ kind: "fork", step: run.forked_from.step, run }));
  return { load: (entries) => board.show(entries, forks(entries)), view: () => board.element };
}

function samplesTab(page, _, refresh) {
  const gallery = new Gallery(page);
  const SIDES = [["left", "a"], ["right", "b"]]; // the URL's names for a side's run and for its set of samples
  const sides = (entries) => entries.slice(0, 2).map((entry, index) => entries.find(({ run }) => run.id === param(SIDES[index][0])) ?? entry);

  function menus(entries) {
    return sides(entries).map(({ run }, index) => {
      const [side, set] = SIDES[index];
      const onchange = (event) => (setParams({ [side]: event.target.value, [set]: null }), refresh());
      return h("label.inline", `On the ${side}`, select({ value: run.id, onchange }, entries.map((entry) => [entry.run.id, entry.run.name])));
    });
  }

  return {
    load: (entries) => gallery.show(sides(entries).map(({ run }) => run), sides(entries).map(({ color }) => color)),
    view: (entries) => [entries.length > 2 && h("div.toolbar", menus(entries)), gallery.element],
  };
}
