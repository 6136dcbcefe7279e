// The samples of one run or two, each with a slider over its steps. Samples of one name stand side by side.

import { param, setParams } from "../address.js";
import { element, h, render } from "../dom.js";
import { byName, whole } from "../format.js";
import { colour, empty, swatch } from "../widgets.js";
import { Piece } from "./piece.js";

const SIDES = ["a", "b"]; // the URL's names for the two sliders

const idOf = (set) => set.evaluation_id ?? String(set.step);
// The files of one piece, such as a .mid with its .png and .wav, differ only in their suffix.
const stemOf = (sample) => sample.name.replace(/\.\w+$/, "");

export class Gallery {
  element = element("div.stack");
  #sides = [];
  #pieces = new Map();

  constructor(page) {
    this.page = page;
    page.signal.addEventListener("abort", () => this.#pieces.forEach((piece) => piece.dispose()));
  }

  async show(runs) {
    this.#sides = await Promise.all(runs.map(async (run, index) => ({ run, color: colour(index), sets: await this.page.all(`/runs/${run.id}/samples`) })));
    this.#draw();
  }

  /** The position that the URL names, or else the newest; but the oldest beside another step of the same run. */
  #position(index) {
    const { run, sets } = this.#sides[index];
    const named = sets.findIndex((set) => idOf(set) === param(SIDES[index]));
    if (named >= 0) return named;
    return index === 1 && run.id === this.#sides[0].run.id ? 0 : sets.length - 1;
  }

  #slider({ run, color, sets }, index) {
    const title = this.#sides.length > 1 && h("span.line.strong", swatch(color), h("span.name", run.name));
    if (!sets.length) return h("div.card.stepper", title, h("span.muted", "has no samples yet"));
    const position = this.#position(index);
    const { step, evaluation_id: evaluation } = sets[position];
    const oninput = (event) => {
      setParams({ [SIDES[index]]: idOf(sets[event.target.value]) });
      this.#draw();
    };
    const props = { type: "range", min: 0, max: sets.length - 1, value: position, disabled: sets.length < 2, oninput };
    return h(
      "div.card.stepper",
      title,
      h("input", { ...props, "aria-label": `Step of side ${SIDES[index].toUpperCase()}`, "aria-valuetext": `step ${step}` }),
      h("output", h("strong", `step ${whole(step)}`), h("small", evaluation ? "from an evaluation" : "while training")),
    );
  }

  #draw() {
    const shown = this.#sides.map(({ sets }, index) => Map.groupBy(sets[this.#position(index)]?.samples ?? [], stemOf));
    const stems = [...new Set(shown.flatMap((side) => [...side.keys()]))].sort(byName);
    const before = this.#pieces;
    this.#pieces = new Map();
    const rows = stems.map((stem) => {
      const pair = shown.map((side, index) => {
        if (!side.has(stem)) return null;
        const key = `${index} ${stem}`;
        const piece = before.get(key) ?? new Piece(stem);
        before.delete(key);
        this.#pieces.set(key, piece.show(side.get(stem)));
        return piece;
      });
      pair.forEach((piece, index) => piece && (piece.partner = pair[1 - index]));
      return pair.map((piece) => piece?.element ?? h("div.card.absent", `No ${stem} at this step`));
    });
    before.forEach((piece) => piece.dispose());

    if (!this.#sides.some(({ sets }) => sets.length)) {
      return render(this.element, h("div.card", empty("No samples yet", "Each evaluation renders some. Set samples.every_steps to get them while training too.")));
    }
    const isPair = this.#sides.length > 1;
    render(this.element, h("div.steppers", { class: isPair && "pair" }, this.#sides.map(this.#slider, this)), h("div", { class: isPair ? "pair" : "grid wide" }, rows));
  }
}
