// Parallel coordinates: an axis for each searched field and one for the metric, and a line for each trial.

import { h } from "../dom.js";
import { breakable } from "../list/columns.js";
import { setBrush, sharesOf } from "./brushes.js";
import { inLayers, pathThrough, percent, sheet, stroke } from "./plot.js";
import { around, ofRange } from "./scales.js";

const LEAST_DRAG = 0.015; // of an axis. Less is a click, which clears the brush

/** Each has a `name`, a `scale`, and a trial's `position` on it, which is NaN if it has none. */
export function axesOf({ plan, trials }, isLog) {
  const fields = Object.entries(plan.space).map(([name, range]) => {
    const scale = ofRange(range, trials.map((trial) => trial.params[name]));
    return { name, label: name, scale, position: (trial) => scale.position(trial.params[name]) };
  });
  const position = (trial) => (Number.isFinite(trial.value) ? trial.value : NaN);
  return [...fields, { name: "metric", label: plan.metric, scale: around(trials.map(position), isLog), position }];
}

export class Coordinates {
  #drag = null; // while the pointer is down: the shares that it spans. A browser limits how often the URL may change

  /** `changed` is told when a brush has moved. */
  constructor(redraw, changed) {
    [this.redraw, this.changed] = [redraw, changed];
  }

  view(axes, trials, brushes) {
    const across = (index) => index / (axes.length - 1);
    const line = (trial) => stroke(trial, pathThrough(axes.map(({ scale, position }, index) => [across(index), scale.share(position(trial))])));
    const picture = h(
      "div.coordinates",
      { style: { "--axes": axes.length } },
      sheet("Each trial's values, as a line across the axes", inLayers(trials).map(line)),
      axes.map((axis, index) => this.#axis(axis, across(index), brushes)),
    );
    return h("div.scroll", picture);
  }

  #set(axis, shares) {
    setBrush(axis, shares);
    this.changed();
  }

  #axis(axis, left, brushes) {
    const { name, label, scale } = axis;
    const isDragged = this.#drag?.name === name;
    const ends = isDragged ? this.#drag.shares.toSorted((a, b) => a - b) : sharesOf(axis, brushes);
    const isBrushed = isDragged || brushes.has(name);
    const shareAt = (event) => {
      const { bottom, height } = event.currentTarget.getBoundingClientRect();
      return Math.min(Math.max((bottom - event.clientY) / height, 0), 1);
    };
    const pointing = {
      onpointerdown: (event) => {
        const grabbed = event.target.dataset.end;
        event.currentTarget.setPointerCapture(event.pointerId);
        this.#drag = { name, grabbed, shares: grabbed ? [ends[1 - grabbed], ends[grabbed]] : [shareAt(event), shareAt(event)] };
      },
      onpointermove: (event) => {
        if (this.#drag?.name !== name) return;
        this.#drag.shares[1] = shareAt(event);
        this.redraw();
      },
      onlostpointercapture: () => {
        const { grabbed, shares } = this.#drag;
        this.#drag = null;
        this.#set(axis, !grabbed && Math.abs(shares[1] - shares[0]) < LEAST_DRAG ? [0, 1] : shares.toSorted((a, b) => a - b));
      },
    };
    return h(
      "div.axis",
      { key: name, class: isBrushed && "brushed", style: { left: percent(left) } },
      h("strong", { title: label }, breakable(label), scale.isLog && h("span.muted", " log")),
      scale.ticks.map((tick) => h("span.tick", { style: { bottom: percent(scale.share(tick)) } }, scale.text(tick))),
      h("div.track", pointing, h("i.brush", { style: { bottom: percent(ends[0]), height: percent(ends[1] - ends[0]) } }), [0, 1].map((end) => this.#handle(axis, ends, end))),
    );
  }

  #handle(axis, ends, end) {
    const { label, scale } = axis;
    const onkeydown = (event) => {
      const by = { ArrowUp: 1, ArrowRight: 1, ArrowDown: -1, ArrowLeft: -1, PageUp: 4, PageDown: -4, Home: -Infinity, End: Infinity }[event.key];
      if (event.key === "Escape") return this.#set(axis, [0, 1]);
      if (!by) return;
      event.preventDefault();
      const [least, most] = end ? [ends[0], 1] : [0, ends[1]];
      const moved = (Math.round(ends[end] / scale.keyStep) + by) * scale.keyStep;
      this.#set(axis, ends.with(end, Math.min(Math.max(Number(moved.toFixed(9)), least), most)));
    };
    const text = scale.text(scale.at(ends[end]));
    const slider = { role: "slider", "aria-orientation": "vertical", "aria-label": `${end ? "Highest" : "Lowest"} ${label}`, "aria-valuenow": Math.round(100 * ends[end]), "aria-valuetext": text };
    return h("b.handle", { key: end, ...slider, tabindex: 0, "data-end": end, onkeydown, style: { bottom: percent(ends[end]) } }, h("span", text));
  }
}
