// Scores with their intervals, on one axis a score, so that an overlap is plain to see.

import { h } from "./dom.js";
import { NONE, number, whole } from "./format.js";
import { card, table } from "./widgets.js";

const hasInterval = ({ low, high }) => Number.isFinite(low) && Number.isFinite(high);
const interval = (score) => (hasInterval(score) ? `${number(score.low)} to ${number(score.high)}` : NONE);
const direction = (better) => better && h("span.tag", better === "lowest" ? "lower is better" : "higher is better");

/** `entries` are `{label, color, scores}`. `about` describes the scores, and gives their order. */
export function scoreCards(entries, about) {
  const order = Object.keys(about);
  const stem = (name) => name.split("/")[0];
  const names = [...new Set(entries.flatMap((entry) => Object.keys(entry.scores)))];
  names.sort((a, b) => order.indexOf(stem(a)) - order.indexOf(stem(b)));
  if (entries.length === 1) return scoreTable(names.map((name) => [name, about[stem(name)] ?? {}]), entries[0]);
  const cards = names.map((name) => scoreCard(name, about[stem(name)] ?? {}, entries.filter((entry) => name in entry.scores)));
  return cards.length > 0 && [h("div.grid.wide", cards), h("p.muted", "A bar is a 95% interval. A statistic of the whole set has none.")];
}

/** One evaluation has nothing to be plotted against. */
function scoreTable(described, { label, scores }) {
  function row([name, { description, better }]) {
    const isPart = name.includes("/");
    const cells = [h("td.num.strong", number(scores[name].value)), h("td.num.muted", interval(scores[name])), h("td.num.muted", whole(scores[name].n))];
    return h("tr.score", h("th", { class: isPart && "muted" }, name), cells, h("td", !isPart && direction(better)), h("td.wrap.grow.muted", !isPart && description));
  }
  return card(`Scores of ${label}`, table(["Score", "Value#", "95% interval#", "n#", "", ""], described.map(row)));
}

function scoreCard(name, { description, better }, entries) {
  const scores = entries.map((entry) => entry.scores[name]);
  const ends = scores.flatMap(({ value, low, high }) => [value, low, high]).filter(Number.isFinite);
  const [least, most] = [Math.min(...ends), Math.max(...ends)];
  const place = (value) => (most > least ? (100 * (value - least)) / (most - least) : 50);
  const best = better && entries.length > 1 && Math[better === "lowest" ? "min" : "max"](...scores.map((score) => score.value).filter(Number.isFinite));

  function row({ label, color }, index) {
    const { value, low, high, n } = scores[index];
    const bar = hasInterval(scores[index]) && h("i", { style: { left: `${place(low)}%`, width: `${place(high) - place(low)}%` } });
    return h(
      "tr",
      { title: `n = ${n}` },
      h("th", { title: label }, label),
      h("td.grow", h("div.interval", { style: { color } }, bar, Number.isFinite(value) && h("b", { style: { left: `${place(value)}%` } }))),
      h("td.num", { class: value === best && "best" }, number(value)),
      h("td.num.muted", interval(scores[index])),
    );
  }

  return h("section.card.score", { key: name }, h("header", h("h2", name), direction(better)), h("p.muted", description), h("table.plain", h("tbody", entries.map(row))));
}
