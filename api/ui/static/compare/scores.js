// Compared runs' scores, test set by test set, each with its paired difference from the first run's.

import { h } from "../dom.js";
import { aboutScores, isOwn, labelOf, scoreCards, testSetHeading, testSetOf } from "../scores.js";
import { empty } from "../widgets.js";

/** Which of a run's evaluations on one test set stands for it: of its own weights and code if possible, at the last step. */
function fittest(evaluations) {
  const departures = (one) => one.differs_in.filter((term) => term !== "data").length;
  return evaluations.toSorted((a, b) => departures(a) - departures(b) || b.step - a.step)[0];
}

/** For each test set, the entries that were scored on it, with their `evaluation`. Those that most runs share come first. */
function byTestSet(entries, evaluations) {
  const scored = entries.flatMap((entry, index) => {
    const own = Map.groupBy(evaluations[index].filter((one) => one.state === "succeeded"), testSetOf);
    return [...own.values()].map((same) => ({ ...entry, evaluation: fittest(same) }));
  });
  const owners = (group) => group.filter(({ evaluation }) => isOwn(evaluation)).length;
  return [...Map.groupBy(scored, ({ evaluation }) => testSetOf(evaluation)).values()].sort((a, b) => b.length - a.length || owners(b) - owners(a));
}

export function scoresTab(page) {
  const [methods, comparisons] = [new Map(), new Map()];
  const idsOf = (group) => group.map(({ evaluation }) => evaluation.id);
  let groups = [];

  function section(group, entries) {
    // A comparison repeats its evaluations' warnings, but a run that stands alone has no comparison.
    const { scores = {}, warnings = group[0].evaluation.warnings } = comparisons.get(String(idsOf(group))) ?? {};
    const rows = group.map(({ run, color, evaluation }, index) => {
      const paired = Object.entries(scores).map(([name, score]) => [name, score.differences[index]]).filter(([, difference]) => difference);
      const about = aboutScores(evaluation, methods.get(run.id).scores);
      return { label: `${run.name}, ${labelOf(evaluation)}`, color, scores: evaluation.scores, about, differences: paired.length ? Object.fromEntries(paired) : undefined };
    });
    const named = (warning) => group.reduce((text, { run, evaluation }) => text.replaceAll(evaluation.id, () => run.name), warning);
    const absent = entries.filter(({ run }) => !group.some((one) => one.run.id === run.id)).map(({ run }) => run.name);
    return h(
      "section.stack",
      { key: testSetOf(group[0].evaluation) },
      testSetHeading(group.map((one) => one.evaluation)),
      absent.length > 0 && h("p.muted", `Not evaluated on this: ${absent.join(", ")}`),
      warnings.map((warning) => h("div.callout.warn", named(warning))),
      scoreCards(rows, Object.assign({}, ...group.toReversed().map(({ run }) => methods.get(run.id).scores))),
    );
  }

  return {
    async load(entries) {
      const found = byTestSet(entries, await Promise.all(entries.map(({ run }) => page.all("/evaluations", { run_id: run.id }))));
      for (const { run } of found.flat()) if (!methods.has(run.id)) methods.set(run.id, await page.get(`/runs/${run.id}/method`));
      for (const ids of found.map(idsOf)) if (ids.length > 1 && !comparisons.has(String(ids))) comparisons.set(String(ids), await page.get("/comparison", { of: ids }));
      groups = found;
    },
    view(entries) {
      if (!groups.length) return h("div.card", empty("None of these is evaluated yet", "Scores appear with a run's first evaluation."));
      const apart = groups.length > 1 && h("div.callout", "These scores are from different test sets. Only those under one heading rank the runs.");
      return [apart, groups.map((group) => section(group, entries))];
    },
  };
}
