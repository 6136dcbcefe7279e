// What the three pictures of a search share. They are plain SVG, so that pointing at a trial lights it in all of them at once.

import { h } from "../dom.js";
import { number, whole } from "../format.js";

export const percent = (share) => `${(100 * share).toFixed(2)}%`;
const at = ([x, y]) => `${(1000 * x).toFixed(1)} ${(1000 - 1000 * y).toFixed(1)}`;

/** A path through points that are shares of the picture, from its lower left. One with no finite height is a gap. */
export function pathThrough(points) {
  return points.map((point, index) => (Number.isFinite(point[1]) ? `${Number.isFinite(points[index - 1]?.[1]) ? "L" : "M"}${at(point)}h0` : "")).join("");
}

export const sheet = (label, ...paths) => h("svg.sheet", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", role: "img", "aria-label": label }, paths);

/** A trial's line, or with one point its dot, under a wider one that is easy to point at. */
export function stroke(trial, d, { isDot = false } = {}) {
  const props = { key: trial.number, d, "data-trial": trial.number };
  return [h("path.trial", { ...props, class: `${trial.look}${isDot ? " dot" : ""}` }), trial.isChosen && h("path.target", props)];
}

/** The worst first, so that the best lie on top. */
export const inLayers = (trials) => trials.toSorted((a, b) => a.isChosen - b.isChosen || (b.rank ?? 1e9) - (a.rank ?? 1e9));

export function frame({ x, y, caption }, ...content) {
  return h(
    "div.frame",
    y.ticks.map((tick) => h("div.level", { style: { bottom: percent(y.share(tick)) } }, h("span", y.text(tick)))),
    x.ticks.map((tick) => h("span.tick", { style: { left: percent(x.share(tick)) } }, whole(tick))),
    h("span.caption", caption),
    content,
  );
}

/** A cut trial is ranked by its value at its last rung, which is not at the step of those that finished. */
export function valueText(trial) {
  if (trial.value == null) return "no finite value";
  return trial.outcome === "cut" ? `${number(trial.value)} at step ${whole(trial.marks.at(-1).step)}` : number(trial.value);
}
