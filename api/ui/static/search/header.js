// What a search is after, how far it has got, its best trial, and its controls.

import { actionButton, copyButton, dialog } from "../actions.js";
import { go } from "../address.js";
import { request, toJson, withQuery } from "../api.js";
import { h } from "../dom.js";
import { duration, NONE, number, percent, secondsBetween, whole } from "../format.js";
import { verdictBadge } from "../scores.js";
import { ENDED, meter, stat, stateBadge, when } from "../widgets.js";
import { brief } from "./scales.js";
import { trialLink } from "./trials.js";

export const aim = ({ plan }) => `${plan.better ?? "lowest"} ${plan.metric}`;
export const trialMeter = (search) => meter(search.ended_trials / search.plan.trials, "Trials that have ended", search.state);

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`);
const asFlags = (params) => Object.entries(params).map(([field, value]) => `--set ${quoted(`${field}=${typeof value === "string" ? value : toJson(value)}`)}`).join(" ");

/** `evaluation` is that of the best trial, if it has one. */
export function header(search, evaluation, refresh) {
  const facts = h(
    "div.facts",
    h("span.line", h("code", search.id), copyButton("Copy the id", search.id)),
    h("span", `for the ${aim(search)}, by ${search.plan.sampler === "tpe" ? "TPE" : "random draws"}`),
    h("a", { href: withQuery("/ui/searches", { project: search.project }) }, search.project),
    h("span", when(search.created_at), ` by ${search.owner}`),
    h("a.link", { href: withQuery("/ui", { tag: search.id }) }, "its runs"),
  );
  return [
    h("div.heading", h("div.identity", h("div.line", h("h1", search.name), stateBadge(search)), facts), controls(search, refresh)),
    search.state !== "succeeded" && search.reason && h("div.callout", { class: search.state === "failed" && "bad" }, search.reason),
    search.warnings.map((warning) => h("div.callout.warn", warning)),
    figures(search),
    leader(search, evaluation),
  ];
}

function figures(search) {
  const { plan, trials, rungs } = search;
  const count = (outcome) => trials.filter((trial) => trial.outcome === outcome).length;
  const sum = (steps) => trials.reduce((total, trial) => total + (trial.outcome ? steps(trial) : 0), 0);
  const isSaving = count("cut") > 0 && !search.spec.fork_from && trials.every((trial) => trial.outcome !== "cut" || trial.total_steps);
  const made = sum((trial) => trial.step);
  const best = trials.find((trial) => trial.rank === 1);
  return h(
    "dl.stats.card",
    stat("Trials ended", [whole(search.ended_trials), h("span.muted", ` / ${whole(plan.trials)}`)], trialMeter(search)),
    stat(`Best ${plan.metric}`, number(search.best_value), best && `trial ${best.number}${best.outcome === "cut" ? `, cut at step ${whole(best.marks.at(-1).step)}` : ""}`),
    stat("Finished", whole(count("finished")), `${whole(count("cut"))} cut, ${whole(count("failed"))} failed`),
    isSaving && stat("Steps saved", percent(1 - made / sum((trial) => (trial.outcome === "cut" ? trial.total_steps : trial.step))), "by cuts, of ended trials"),
    stat("Rungs", rungs ? rungs.map(whole).join(" · ") || "none" : NONE, rungs ? rungs.length > 0 && `1 in ${plan.reduction} goes on` : "not known yet"),
    stat(search.ended_at ? "Ended after" : "Age", duration(Math.round(secondsBetween(search.created_at, search.ended_at))), `${plan.parallel} at a time`),
  );
}

function leader({ trials, state }, evaluation) {
  const best = trials.find((trial) => trial.rank === 1);
  if (!best) return null;
  const values = Object.entries(best.params).map(([field, value]) => h("span", `${field} `, h("code", brief(value))));
  const lead = h("span.line", h("span.muted", state === "succeeded" ? "The best is" : "The best so far is"), trialLink(best));
  return h("div.card.toolbar.leader", lead, h("div.facts", values), evaluation && verdictBadge(evaluation), copyButton("Copy as --set flags", asFlags(best.params)), h("a.button", { href: `/ui/runs/${best.run_id}/scores` }, "Its scores"));
}

function controls(search, refresh) {
  const { state, requested } = search;
  const path = `/searches/${search.id}`;
  const send = (verb) => request("POST", `${path}/${verb}`).then(refresh);
  const hasEnded = ENDED.includes(state);
  const cancel = () => dialog("Cancel this search?", h("p", "Its trials stop without saving, and no new one starts. You can resume it."), { confirm: "Cancel the search", tone: "danger", act: () => send("cancel") });
  const remove = () =>
    dialog("Delete this search?", h("p", "Its ranks and verdicts go for good. Its runs stay."), { confirm: "Delete the search", tone: "danger", act: () => request("DELETE", path).then(() => go("/ui/searches")) });
  return h(
    "div.toolbar",
    state === "running" && !requested && actionButton("Pause", () => send("pause"), { symbol: "pause" }),
    (requested === "pause" || ["paused", "cancelled", "failed"].includes(state)) && actionButton("Resume", () => send("resume"), { symbol: "play" }),
    !hasEnded && actionButton("Cancel", cancel, { symbol: "stop", disabled: requested === "cancel" }),
    hasEnded && actionButton("Delete", remove, { symbol: "bin" }),
  );
}
