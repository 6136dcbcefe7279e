// The samples of one run or two, each with a slider over its steps. Samples of one prompt stand side by side.

import { param, setParams } from "../address.js";
import { withQuery } from "../api.js";
import { element, h, render } from "../dom.js";
import { whole } from "../format.js";
import { weightsOf } from "../scores.js";
import { colour, empty, select, swatch } from "../widgets.js";
import { haveOtherData, paired } from "./pairs.js";
import { Piece } from "./piece.js";

const SIDES = ["a", "b"]; // the URL's names for the two sliders

const idOf = (set) => set.evaluation_id ?? String(set.step);
// A slider stays within one origin, so that only the step changes as it moves.
const originOf = (set) => (set.weights === "raw" ? set.measured_on : `${set.measured_on}, ${weightsOf(set)}`);
const hasAudio = (piece) => piece?.files.some((file) => /^audio\/(?!midi)/.test(file.media_type));

function advice({ method }) {
  if (method === "script") return "A script shows audio, pictures, video and text here by calling dalsegno.job.sample.";
  if (method.includes(":")) return "A method that renders samples does so at each evaluation, and every samples.every_steps while it trains.";
  return "Each evaluation renders some. Set samples.every_steps to get them while training too.";
}

export class Gallery {
  element = element("div.stack");
  #sides = [];
  #pieces = new Map();

  constructor(page) {
    this.page = page;
    page.signal.addEventListener("abort", () => this.#pieces.forEach((piece) => piece.dispose()));
  }

  async show(runs, colors = runs.map((_, index) => colour(index))) {
    this.#sides = await Promise.all(runs.map(async (run, index) => ({ run, color: colors[index], sets: await this.page.all(`/runs/${run.id}/samples`) })));
    this.#draw();
  }

  /** The set that the URL names, or else the newest of the run's own. The second side looks for the first one's like. */
  #chosen(index) {
    const { run, sets } = this.#sides[index];
    const named = sets.find((set) => idOf(set) === param(SIDES[index]));
    if (named) return named;
    const first = index > 0 && this.#chosen(0);
    const alike = first ? sets.filter((set) => !haveOtherData(set, first)) : [];
    const fitting = [alike.filter((set) => set.weights === first.weights), alike, sets.filter((set) => set.is_own), sets].find((some) => some.length);
    return fitting?.at(first && run.id === this.#sides[0].run.id ? 0 : -1);
  }

  #slider({ run, color, sets }, index) {
    const title = this.#sides.length > 1 && h("span.line.strong", swatch(color), h("span.name", run.name));
    if (!sets.length) return h("div.card.stepper", title, h("span.muted", "has no samples yet"));
    const [set, side, origins] = [this.#chosen(index), SIDES[index], Map.groupBy(sets, originOf)];
    const stops = origins.get(originOf(set));
    const choose = (one) => {
      setParams({ [side]: idOf(one) });
      this.#draw();
    };
    const props = { type: "range", min: 0, max: stops.length - 1, value: stops.indexOf(set), disabled: stops.length < 2, oninput: (event) => choose(stops[event.target.value]) };
    const menu = { "aria-label": `Data of side ${side.toUpperCase()}`, value: originOf(set), onchange: (event) => choose(origins.get(event.target.value).at(-1)) };
    return h(
      "div.card.stepper",
      title,
      h("input", { ...props, "aria-label": `Step of side ${side.toUpperCase()}`, "aria-valuetext": `step ${set.step}` }),
      h("output", h("strong", `step ${whole(set.step)}`), h("small", set.evaluation_id ? "from an evaluation" : "while training")),
      h("small.origin", "On ", origins.size > 1 ? select(menu, [...origins.keys()]) : originOf(set)),
    );
  }

  /** Above two sides: why they do not pair, or the way to a blind test of them. */
  #remark(sets, rows) {
    if (!sets.every(Boolean)) return null;
    const pairs = rows.filter((row) => row.every(Boolean));
    const [a, b] = sets.map((set, index) => set.evaluation_id ?? `${this.#sides[index].run.id}:${set.step}`);
    return [
      haveOtherData(...sets) && h("div.callout.warn", "These two were made from different data. Only samples of the same prompt stand side by side."),
      a !== b && pairs.some((pair) => pair.every(hasAudio)) && h("div.toolbar", h("a.button", { href: withQuery("/ui/listening", { a, b }) }, "Listening test"), h("span.muted", "Hear these blind, and tally the votes.")),
    ];
  }

  #draw() {
    const sets = this.#sides.map((_, index) => this.#chosen(index));
    const rows = paired(...sets).map((row) => row.slice(0, sets.length));
    const before = this.#pieces;
    this.#pieces = new Map();
    const cards = rows.map((row) => {
      const pair = row.map((one, index) => {
        if (!one) return null;
        const key = `${index} ${one.name}`;
        const piece = before.get(key) ?? new Piece(one.name);
        before.delete(key);
        this.#pieces.set(key, piece.show(one.files));
        return piece;
      });
      pair.forEach((piece, index) => piece && (piece.partner = pair[1 - index]));
      return pair.map((piece) => piece?.element ?? h("div.card.absent", "No sample of this prompt"));
    });
    before.forEach((piece) => piece.dispose());

    if (!sets.some(Boolean)) return render(this.element, h("div.card", empty("No samples yet", ...new Set(this.#sides.map(({ run }) => advice(run))))));
    const isPair = sets.length > 1;
    render(this.element, h("div.steppers", { class: isPair && "pair" }, this.#sides.map(this.#slider, this)), isPair && this.#remark(sets, rows), h("div", { class: isPair ? "pair" : "grid wide" }, cards));
  }
}
