// Scores with their intervals, on one axis a score, so that an overlap is plain to see.

import { h } from "./dom.js";
import { NONE, number, whole } from "./format.js";
import { badge, card, stateBadge, table } from "./widgets.js";

const FEWEST = 20; // as for a gate's verdict

const stem = (name) => name.split("/")[0];
const hasInterval = ({ low, high }) => Number.isFinite(low) && Number.isFinite(high);
const interval = (score) => (hasInterval(score) ? `${number(score.low)} to ${number(score.high)}` : NONE);
const direction = (better) => better && h("span.tag", better === "lowest" ? "lower is better" : "higher is better");

const isOtherCode = ({ differs_in: terms }) => terms.includes("entry") || terms.includes("code");
export const isOwn = (evaluation) => !evaluation.differs_in.length;
export const weightsOf = ({ weights }) => (weights === "raw" ? "raw weights" : `EMA ${weights}`);

/** Its data, and whatever else sets it apart from plain scores of the model. */
export function measuredOn(evaluation) {
  const { measured_on: data, weights } = evaluation;
  return [data, weights !== "raw" && weightsOf(evaluation), isOtherCode(evaluation) && "by other code than the run's"].filter(Boolean).join(", ");
}

/** Equal for evaluations of the same examples. */
export const testSetOf = (evaluation) => evaluation.test_set ?? evaluation.measured_on;

/** Stands over scores that may be set side by side. */
export function testSetHeading(evaluations, ...tags) {
  const places = [...new Set(evaluations.map((one) => one.measured_on))].join("; the same as ");
  const [{ test_set: digest }] = evaluations;
  return h("div.measured", h("h2", h("span.muted", "Measured on "), places), digest && h("code.muted", { title: "A digest of its examples" }, digest), tags.map((tag) => tag && h("span.tag", tag)));
}

export const labelOf = (evaluation) => [`step ${whole(evaluation.step)}`, evaluation.weights !== "raw" && weightsOf(evaluation), isOtherCode(evaluation) && "other code"].filter(Boolean).join(", ");

/** Green is for a gate that was passed, and for nothing else. */
export function verdictBadge(evaluation) {
  const { state, verdict, checks } = evaluation;
  if (state !== "succeeded") return stateBadge(evaluation);
  if (verdict) return badge(`gate ${verdict}`, verdict);
  return checks.length ? badge("gate undecided", "paused") : badge("no gate", "none");
}

export function checkLine({ score, rule, limit, min_improvement: gain, passed, message }) {
  const outcome = passed == null ? badge("undecided", "paused") : badge(passed ? "passed" : "failed");
  return h("div.check", outcome, h("code", gain == null ? `${score}: ${rule} ${limit}` : `${score}: min_improvement ${gain}`), h("span.muted", message));
}

/** The descriptions of the scores that an evaluation has. `known` are its method's. */
export const aboutScores = ({ scores, described }, known) => Object.fromEntries(Object.keys(scores).map((name) => [stem(name), described[stem(name)] ?? known[stem(name)]]));

/**
 * `entries` are `{label, color, scores}`, perhaps with paired `differences` from the first, and an `about` of their own.
 * `about` describes the scores, and gives their order.
 */
export function scoreCards(entries, about) {
  const order = Object.keys(about);
  const names = [...new Set(entries.flatMap((entry) => Object.keys(entry.scores)))];
  const place = (name) => [...order, stem(name)].indexOf(stem(name)); // those that nothing describes come last
  names.sort((a, b) => place(a) - place(b));
  const describe = (name, entry) => entry.about?.[stem(name)] ?? about[stem(name)] ?? {};
  if (entries.length === 1) return scoreTable(names.map((name) => [name, describe(name, entries[0])]), entries[0]);
  // One name may stand for two measures, such as a distance by two encoders. Those share no axis.
  const measures = (name) => [...Map.groupBy(entries.filter((entry) => Object.hasOwn(entry.scores, name)), (entry) => describe(name, entry).description).values()];
  const cards = names.flatMap((name) => measures(name).map((alike) => scoreCard(name, describe(name, alike[0]), alike)));
  const pairing = entries.some((entry) => entry.differences) && ` Δ is the difference from ${entries[0].label} on the same examples, and has a colour where its own interval leaves out zero.`;
  return cards.length > 0 && [h("div.grid.wide", cards), h("p.muted", "A bar is a 95% interval; a score with no bar has none.", pairing)];
}

/** One evaluation has nothing to be plotted against. */
function scoreTable(described, { label, scores }) {
  function row([name, { description, better }]) {
    const isPart = name.includes("/");
    const cells = [h("td.num.strong", number(scores[name].value)), h("td.num.muted", interval(scores[name])), h("td.num.muted", whole(scores[name].n))];
    return h("tr.score", h("th", { class: isPart && "muted" }, name), cells, h("td", !isPart && direction(better)), h("td.wrap.grow.muted", !isPart && description));
  }
  const rough = Object.values(scores).some((score) => hasInterval(score) && score.n < FEWEST) && h("p.muted", `Where n is below ${FEWEST}, the interval is rough, and often too narrow.`);
  return card(`Scores of ${label}`, table(["Score", "Value#", "95% interval#", "n#", "", ""], described.map(row)), rough);
}

function change(difference, better) {
  if (!difference) return null;
  const { value, low, high } = difference;
  const isSure = better && hasInterval(difference) && (low > 0 || high < 0);
  const tone = isSure && (value > 0 === (better === "highest") ? "better" : "worse");
  return h("small.change", { class: tone }, `Δ ${value > 0 ? "+" : ""}${number(value)}`, hasInterval(difference) && ` (${interval(difference)})`, tone && `, ${tone}`);
}

function scoreCard(name, { description, better }, entries) {
  const scores = entries.map((entry) => entry.scores[name]);
  const ends = scores.flatMap(({ value, low, high }) => [value, low, high]).filter(Number.isFinite);
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (most > least ? (100 * (value - least)) / (most - least) : 50);
  const best = better && entries.length > 1 && Math[better === "lowest" ? "min" : "max"](...scores.map((score) => score.value).filter(Number.isFinite));

  function row({ label, color, differences }, index) {
    const { value, low, high, n } = scores[index];
    const bar = hasInterval(scores[index]) && h("i", { style: { left: `${place(low)}%`, width: `${place(high) - place(low)}%` } });
    return h(
      "tr",
      { title: `n = ${n}` },
      h("th", { title: label }, label),
      h("td.grow", h("div.interval", { style: { color } }, bar, Number.isFinite(value) && h("b", { style: { left: `${place(value)}%` } }))),
      h("td.num", { class: value === best && "best" }, number(value)),
      h("td.num.muted", interval(scores[index]), change(differences?.[name], better)),
    );
  }

  return h("section.card.score", { key: name }, h("header", h("h2", name), direction(better)), h("p.muted", description), h("table.plain", h("tbody", entries.map(row))));
}
