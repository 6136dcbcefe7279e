// The two ends of the charts' range, as fields. They are typed one after the other, so between the two the first may
// lie past the second; the charts then keep their range. What was typed stays as it is until a zoom of another kind.

import { element, h, render } from "../dom.js";

export class RangeFields {
  #element = element("span.inline.range", { title: "Or drag across a chart" });
  #shown;
  #typed;
  #isBackwards = false;

  constructor(zoom) {
    this.zoom = zoom;
  }

  /** `range` is there while the charts are zoomed. An empty field stands for that end of `extent`. */
  show(axis, range, extent) {
    this.#shown = [axis, range, extent];
    const { label, noun, props, write } = axis.field;
    const texts = this.#typed ?? range?.map(write) ?? ["", ""];
    const [first, last] = ["First", "Last"].map((end, index) => {
      const about = { key: end, "aria-label": `${end} ${noun}`, "aria-invalid": this.#isBackwards && index === 1 };
      return h("input", { ...props, ...about, value: texts[index], placeholder: write(extent[index]), onchange: () => this.#take() });
    });
    render(this.#element, label, first, "to", last, this.#isBackwards && h("span.problem", { role: "status" }, "The end must come after the start."));
    return this.#element;
  }

  forget() {
    [this.#typed, this.#isBackwards] = [null, false];
  }

  #take() {
    const [axis, , extent] = this.#shown;
    const texts = [...this.#element.querySelectorAll("input")].map((input) => input.value);
    const [from, to] = texts.map((text, index) => (text ? axis.field.read(text) : extent[index]));
    const isBackwards = !(from < to);
    if (!isBackwards) this.zoom(...(texts.some(Boolean) ? [from, to] : []));
    [this.#typed, this.#isBackwards] = [texts, isBackwards];
    this.show(...this.#shown);
  }
}
