// A run's evaluations: their scores side by side, and the verdicts of their gates.

import { actionButton } from "../actions.js";
import { request } from "../api.js";
import { h } from "../dom.js";
import { NONE, number } from "../format.js";
import { aboutScores, checkLine, isOwn, labelOf, measuredOn, scoreCards, testSetHeading, testSetOf, verdictBadge } from "../scores.js";
import { colour, empty, ENDED, failure, stackedTable, when } from "../widgets.js";

const MOST_PLOTTED = 10; // for each test set

const merged = (newestFirst, part) => Object.assign({}, ...newestFirst.toReversed().map(part));

function advice({ method, spec: { evaluation } }) {
  if (method === "script" && !evaluation.entry) return "A script is scored by a file of its own, which calls dalsegno.job.score. Name it under Evaluate, or as evaluation.entry in the spec.";
  return `This run has evaluation.when: ${evaluation.when}. Evaluate scores any stored checkpoint now.`;
}

/** The run's own test set comes first. An evaluation that was repeated stands once, with its newest scores. */
function byTestSet(evaluations, about) {
  const groups = [...Map.groupBy(evaluations.filter((one) => one.state === "succeeded"), testSetOf).values()];
  return groups.toSorted((a, b) => b.some(isOwn) - a.some(isOwn)).map((group) => {
    const repeats = [...Map.groupBy(group, labelOf).values()].sort(([a], [b]) => a.step - b.step);
    const entry = (same) => ({ label: labelOf(same[0]), color: colour(isOwn(same[0]) ? 0 : 1), scores: merged(same, (one) => one.scores), about: merged(same, (one) => aboutScores(one, about)) });
    const heading = testSetHeading(group, group.some(isOwn) ? "the run's own" : "not the run's own", repeats.length > MOST_PLOTTED && `the last ${MOST_PLOTTED} of ${repeats.length}`);
    return h("section.stack", { key: testSetOf(group[0]) }, heading, scoreCards(repeats.slice(-MOST_PLOTTED).map(entry), about));
  });
}

export function scoresTab(context) {
  let evaluations, method;

  function row(evaluation) {
    const { id, state, checks, reason, scores } = evaluation;
    const cancel = () => request("POST", `/evaluations/${id}/cancel`).then(context.refresh);
    const name = [evaluation.primary, ...Object.keys(scores)].find((one) => Object.hasOwn(scores, one));
    const baseline = evaluation.baseline_id && h("div.muted", `against ${evaluation.baseline_id}`);
    const details = state === "failed" ? failure(evaluation) : state === "succeeded" ? [baseline, checks.map(checkLine), evaluation.warnings.map((warning) => h("div.callout", warning))] : reason;
    return h(
      "tr",
      { key: id },
      h("td.strong", labelOf(evaluation), h("small", h("code", id))),
      h("td", verdictBadge(evaluation)),
      h("td.num", name ? [number(scores[name].value), h("small", name)] : NONE),
      h("td.wrap", measuredOn(evaluation)),
      h("td.wrap.grow", details),
      h("td", when(evaluation.created_at)),
      h("td", !ENDED.includes(state) && actionButton("Stop", cancel)),
    );
  }

  return {
    async load() {
      const { page, run } = context;
      [evaluations, method] = await Promise.all([page.all("/evaluations", { run_id: run.id }), method ?? page.get(`/runs/${run.id}/method`)]);
    },
    view() {
      if (!evaluations.length) return h("div.card", empty("Not evaluated yet", advice(context.run)));
      const list = stackedTable(["Evaluation", "Verdict", "Score#", "Measured on", "", "Asked", ""], evaluations.map(row));
      return [h("div.card.flush.evaluations", list), byTestSet(evaluations, method.scores)];
    },
  };
}
