// One search: its curves, its best so far, its parallel coordinates and its trials, which all follow the same brushes.

import { param, setParams } from "../address.js";
import { withQuery } from "../api.js";
import { element, h, render } from "../dom.js";
import { counted, whole } from "../format.js";
import { icon } from "../icons.js";
import { MOST_COMPARED } from "../pages/compare.js";
import { keepPlace } from "../place.js";
import { card, toggle } from "../widgets.js";
import { brushes, isInside } from "./brushes.js";
import { axesOf, Coordinates } from "./coordinates.js";
import { bestSoFar, Curves } from "./curves.js";
import { header } from "./header.js";
import { valueText } from "./plot.js";
import { brief } from "./scales.js";
import { trialBadge, trialTable } from "./trials.js";

const LEGEND = [["best", "the best"], ["finished", "finished"], ["cut", "cut"], ["open", "under way"], ["failed", "no value"]];

/** The trials, each with whether the brushes hold it, and its `look`. */
function dressed(search, axes) {
  const all = brushes();
  return search.trials.map((trial) => {
    const isChosen = isInside(trial, axes, all);
    const kind = trial.rank === 1 ? "best" : !trial.outcome ? "open" : trial.value == null ? "failed" : trial.outcome;
    return { ...trial, isChosen, look: isChosen ? kind : "outside" };
  });
}

export function openSearch(page, id) {
  const [findPlace, curves, tooltip] = [keepPlace(page), new Curves(page), element("div.tooltip.following", { hidden: true })];
  const coordinates = new Coordinates(draw, () => change({}));
  const isLog = () => param("log") === "1";
  let search, evaluation, pointed;

  const refresh = page.poll(async () => {
    const latest = await page.get(`/searches/${id}`);
    const evaluations = latest.best && latest.state === "succeeded" ? await page.all("/evaluations", { run_id: latest.best }) : [];
    [search, evaluation] = [latest, evaluations.find((one) => one.automatic)];
    draw();
    findPlace();
    refreshCurves();
  }, 3);
  const refreshCurves = page.poll(async () => search && (await curves.update(dressed(search, axesOf(search, isLog())), search.plan.metric)) && draw(), 30);

  function change(changes) {
    setParams(changes);
    draw();
    refreshCurves();
  }

  /** It marks the nodes directly, since a thousand trials cannot be drawn again at each move of the pointer. */
  function light() {
    for (const node of document.querySelectorAll("[data-lit]")) delete node.dataset.lit;
    for (const node of pointed ? document.querySelectorAll(`[data-trial="${pointed.number}"]`) : []) node.dataset.lit = "";
  }

  function point(event) {
    const target = event.type === "pointerleave" ? null : event.target.closest("[data-trial]");
    const trial = target && search.trials.find((one) => one.number === Number(target.dataset.trial));
    if (trial !== pointed) {
      pointed = trial;
      light();
    }
    tooltip.hidden = !(target instanceof SVGElement);
    if (tooltip.hidden) return;
    const line = (name, text) => h("div.line", h("span.name", name), h("strong", text));
    render(tooltip, h("div.line", h("strong", `Trial ${trial.number}`), trialBadge(trial)), line(search.plan.metric, valueText(trial)), Object.entries(trial.params).map(([name, value]) => line(name, brief(value))));
    tooltip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 24), 0)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 8)}px`;
  }

  function toolbar(trials, chosen) {
    const best = chosen.filter((trial) => trial.run_id && !trial.deleted).sort((a, b) => (a.rank ?? 1e9) - (b.rank ?? 1e9)).slice(0, MOST_COMPARED);
    const isBrushed = brushes().size > 0;
    return h(
      "div.toolbar",
      h("strong", { role: "status" }, isBrushed ? `${whole(chosen.length)} of ${counted(trials.length, "trial")}` : counted(trials.length, "trial")),
      isBrushed && h("button", { onclick: () => change({ brush: null }) }, "Clear the brushes"),
      toggle("Log scale", isLog(), (on) => change({ log: on ? 1 : null })),
      h("span.spacer"),
      h("div.facts", LEGEND.map(([look, text]) => h("span.line", h("i.swatch.trial", { class: look }), text))),
      best.length > 1 && h("a.button", { href: withQuery("/ui/compare", { run: best.map((trial) => trial.run_id) }) }, icon("curves"), `Compare the best ${best.length}`),
    );
  }

  function draw() {
    const axes = axesOf(search, isLog());
    const trials = dressed(search, axes);
    const chosen = trials.filter((trial) => trial.isChosen);
    const hint = (text) => h("span.muted.hint", text);
    const body = h(
      "div.stack.linked",
      { onpointermove: point, onpointerleave: point, onfocusin: point },
      trials.length > 0 && [
        toolbar(trials, chosen),
        h("div.abreast", card(`${search.plan.metric} of each trial`, curves.view(search, trials, isLog())), card(["Best so far", hint("A cut trial's dot is its value at its last rung")], bestSoFar(search, trials, isLog()))),
        card(["Parallel coordinates", hint("Drag along an axis, or tab to its ends and use the arrow keys")], coordinates.view(axes, trials, brushes())),
      ],
      h("div.card.flush", trialTable(search, chosen, axes, draw)),
      tooltip,
    );
    page.show(`${search.ended_trials}/${search.plan.trials} · ${search.name}`, header(search, evaluation, refresh), body);
    light();
  }
}
