// The tally of a listening test, once the reader's votes are final.

import { h } from "../dom.js";
import { counted, percent, whole } from "../format.js";
import { icon } from "../icons.js";
import { card, colour, empty, stackedTable, stat, swatch } from "../widgets.js";
import { POSITIONS } from "./player.js";

const COLOURS = { a: colour(0), ties: "var(--edge)", b: colour(1) };
const SIDES = ["a", "b"];

export function verdict({ results: { preference }, ...test }) {
  if (!preference) return "Nobody has voted";
  const { winner } = preference;
  return winner ? `${winner.toUpperCase()} is preferred: ${test[winner].name}, step ${whole(test[winner].step)}` : "Neither is clearly preferred";
}

export function results(test, pairs, player) {
  const { preference, votes, by_listener: listeners, decided } = test.results;
  const models = h("div.models", SIDES.map((side) => model(side, test[side])));
  if (!preference) return h("section.card", models, empty(verdict(test)));
  const download = decided > 0 && h("a.button", { href: `/listening-tests/${test.id}/export`, download: true }, icon("download"), `Export ${counted(decided, "pair")}`);
  const listener = ([name, own]) => h("tr", { key: name }, h("td.subject", h("span.name", name)), counts(own));
  return [
    h(
      "section.card.tally",
      h("div", h("h2.figure", verdict(test)), h("p.muted", `Asked: ${test.question}`, !test.closed_at && " Others may still vote, so this can change.")),
      models,
      scale(preference),
      h(
        "dl.stats",
        stat("B's share", percent(preference.value), `95%: ${percent(preference.low)} to ${percent(preference.high)}`),
        stat("For A", whole(votes.a), "votes"),
        stat("Ties", whole(votes.ties), "votes"),
        stat("For B", whole(votes.b), "votes"),
        stat("Pairs", whole(preference.pairs), `by ${counted(Object.keys(listeners).length, "listener")}`),
      ),
      h("small", "A tie counts half, and each pair counts once, however many voted on it. The interval is for these listeners, on more examples of this kind."),
    ),
    card("By listener", stackedTable(["Listener", "For A#", "Ties#", "For B#", ""], Object.entries(listeners).map(listener))),
    card(
      ["By pair", download],
      h("p.muted", decided ? "The export holds the pairs on which one side has more votes, as a manifest that audio_diffusion tunes on." : "No pair has more votes for one side, so there is nothing to export."),
      player.problem && h("div.callout.bad", { role: "alert" }, player.problem),
      stackedTable(["Example", "Listen", "Your vote", "For A#", "Ties#", "For B#", ""], pairs.map((pair) => pairRow(pair, test, player))),
    ),
  ];
}

function model(side, { name, run_id: run, step, evaluation_id: evaluation, weights }) {
  const origin = `step ${whole(step)} · ${weights} weights · ${evaluation ? `evaluation ${evaluation}` : "rendered while training"}`;
  return h("div", h("div.line", swatch(COLOURS[side]), h("strong", side.toUpperCase()), run ? h("a.name", { href: `/ui/runs/${run}` }, name) : h("span.name", name)), h("small", origin));
}

function scale({ value, low, high, winner }) {
  const at = (share) => `${100 * share}%`;
  const label = `B's share is ${percent(value)}, with a 95% interval from ${percent(low)} to ${percent(high)}`;
  return h(
    "div",
    h("div.leaning", { role: "img", "aria-label": label, style: { color: COLOURS[winner] ?? "var(--muted)" } }, h("i", { style: { left: at(low), width: at(high - low) } }), h("b", { style: { left: at(value) } })),
    h("small.ends", h("span", "always A"), h("span", "even"), h("span", "always B")),
  );
}

function counts(votes) {
  const parts = Object.entries(COLOURS);
  const piece = ([kind, background]) => votes[kind] > 0 && h("i", { style: { flex: votes[kind], background } });
  return [...parts.map(([kind]) => h("td.num", whole(votes[kind]))), h("td.portion", h("div.shares", parts.map(piece)))];
}

function pairRow(pair, test, player) {
  const { name, first, votes } = pair.result;
  const isLoaded = () => player.pair?.number === pair.number && player.isReady;
  const positionOf = (side) => POSITIONS[side === first ? 0 : 1];
  function play(side) {
    const isPlaying = isLoaded() && player.playing === positionOf(side);
    const onclick = async () => (isLoaded() || (await player.load(pair, test.match_levels))) && player.toggle(positionOf(side));
    return h("button", { "aria-label": `${side.toUpperCase()} of ${name}`, "aria-pressed": isPlaying, onclick }, icon(isPlaying ? "pause" : "play"), side.toUpperCase());
  }
  const own = SIDES.find((side) => positionOf(side) === pair.choice)?.toUpperCase() ?? (pair.choice ? "a tie" : h("span.muted", "none"));
  return h("tr", { key: pair.number }, h("td.wrap", pair.caption ?? name, pair.caption && h("small", name)), h("td", h("div.line", SIDES.map(play))), h("td", own), counts(votes));
}
