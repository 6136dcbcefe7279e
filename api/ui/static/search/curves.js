// The trials' curves of the search's metric, and the best value so far.

import { fromReply } from "../charts/series.js";
import { h } from "../dom.js";
import { whole } from "../format.js";
import { unlessGone } from "../gone.js";
import { empty } from "../widgets.js";
import { frame, inLayers, pathThrough, percent, sheet, stroke } from "./plot.js";
import { around, interval } from "./scales.js";

const MOST_CURVES = 100;
const POINTS = 150;
const AT_ONCE = 10;

const hasCurve = (trial) => trial.run_id && !trial.deleted && trial.step > 0;

/** Of the chosen trials: those under way, and then the best. */
export function drawable(trials) {
  const order = (trial) => (trial.outcome ? (trial.rank ?? 1e9) : 0);
  return trials.filter((trial) => trial.isChosen && hasCurve(trial)).sort((a, b) => order(a) - order(b)).slice(0, MOST_CURVES);
}

export class Curves {
  #known = new Map(); // by run

  constructor(page) {
    this.page = page;
  }

  /** Fetches the curves that have grown. Returns how many were due. */
  async update(trials, metric) {
    const stamp = (trial) => `${trial.step} ${trial.value} ${trial.state}`;
    const due = drawable(trials).filter((trial) => this.#known.get(trial.run_id)?.stamp !== stamp(trial));
    const read = async (trial) => {
      const reply = await unlessGone(this.page.get(`/runs/${trial.run_id}/metrics`, { names: metric, max_points: POINTS }));
      this.#known.set(trial.run_id, { stamp: stamp(trial), series: reply?.series[metric] && fromReply(reply.series[metric]) });
    };
    for (let first = 0; first < due.length; first += AT_ONCE) await Promise.all(due.slice(first, first + AT_ONCE).map(read));
    return due.length;
  }

  view(search, trials, isLog) {
    const { metric } = search.plan;
    const wanted = drawable(trials);
    const seriesOf = (trial) => this.#known.get(trial.run_id)?.series;
    const shown = inLayers(wanted.filter((trial) => seriesOf(trial)?.steps.length));
    if (!shown.length) return empty(wanted.some((trial) => !this.#known.has(trial.run_id)) ? "Loading…" : "No curve to show", `A trial's curve appears with its first ${metric}.`);
    const [first, last] = [Math.min(...shown.map((trial) => seriesOf(trial).steps[0])), Math.max(...shown.map((trial) => Math.max(trial.total_steps ?? 0, seriesOf(trial).steps.at(-1))))];
    const x = interval(search.spec.fork_from ? Math.min(first, last - 1) : 0, Math.max(last, 1), { isWhole: true });
    const y = around(shown.flatMap((trial) => seriesOf(trial).values), isLog);
    const line = (trial) => {
      const { steps, values } = seriesOf(trial);
      const points = steps.map((step, index) => [x.share(step), values[index] === null ? NaN : y.share(values[index])]);
      const end = points.findLast((point) => Number.isFinite(point[1]));
      return [stroke(trial, pathThrough(points)), end && stroke(trial, pathThrough([end]), { isDot: true })];
    };
    const rung = (step) => h("i.rung", { style: { left: percent(x.share(step)) }, title: `A rung at step ${whole(step)}` });
    const rungs = (search.rungs ?? []).filter((step) => x.share(step) >= 0 && x.share(step) <= 1).map(rung);
    const all = trials.filter((trial) => trial.isChosen && hasCurve(trial)).length;
    const caption = `step${rungs.length ? "; a dotted line is a rung" : ""}${all > wanted.length ? `. The best ${wanted.length} of ${all}` : ""}`;
    return frame({ x, y, caption }, rungs, sheet(`${metric} of each trial, by step`, shown.map(line)));
  }
}

/** For each ranked trial, the best of it and those of lower number. */
function leaders(ranked) {
  let best;
  return ranked.map((trial) => (best = best?.rank < trial.rank ? best : trial));
}

export function bestSoFar(search, trials, isLog) {
  const ranked = trials.filter((trial) => trial.rank);
  if (!ranked.length) return empty("No trial has ended with a value");
  const x = interval(-0.5, Math.max(search.plan.trials - 1, 1) + 0.5, { isWhole: true });
  const y = around(ranked.map((trial) => trial.value), isLog);
  const point = (number, value) => [x.share(number), y.share(value)];
  const stairs = leaders(ranked).flatMap(({ value }, index) => [point(ranked[index].number, value), point((ranked[index + 1] ?? trials.at(-1)).number, value)]);
  const dots = inLayers(ranked).map((trial) => stroke(trial, pathThrough([point(trial.number, trial.value)]), { isDot: true }));
  return frame({ x, y, caption: "trial" }, sheet(`The best ${search.plan.metric} so far, by trial`, h("path.stairs", { d: pathThrough(stairs) }), dots));
}
