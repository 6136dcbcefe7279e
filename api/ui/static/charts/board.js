// The charts of one run or several, grouped by prefix. Only those in view are fetched and drawn.

import { param, params, setParams } from "../address.js";
import { element, h, render } from "../dom.js";
import { byName, whole } from "../format.js";
import { unlessGone } from "../gone.js";
import { colour, empty, searchBox, select, toggle } from "../widgets.js";
import { AXES, STEPS } from "./axes.js";
import { Chart } from "./chart.js";
import { Feed } from "./feed.js";
import { loadPlotly } from "./plotly.js";
import { RangeFields } from "./range-fields.js";

const UNGROUPED = "metrics"; // of names with no prefix, which is how most scripts log
const FIRST_GROUPS = [UNGROUPED, "train", "val", "speed", "time"];
const FIRST_NAMES = [/^(\w+\/)?loss$/, /loss/, /\/grad_norm$/, /\/lr$/];

const groupOf = (name) => (name.includes("/") ? name.split("/")[0] : UNGROUPED);
const rank = (index) => (index < 0 ? 99 : index);
const inOrder = (a, b) =>
  rank(FIRST_GROUPS.indexOf(groupOf(a))) - rank(FIRST_GROUPS.indexOf(groupOf(b))) ||
  byName(groupOf(a), groupOf(b)) ||
  rank(FIRST_NAMES.findIndex((pattern) => pattern.test(a))) - rank(FIRST_NAMES.findIndex((pattern) => pattern.test(b))) ||
  byName(a, b);

const axis = () => (Object.hasOwn(AXES, param("by")) ? AXES[param("by")] : STEPS);

function zoomed() {
  const [from, to] = param(axis().param).match(/^(\d{1,15}(?:\.\d+)?)-(\d{1,15}(?:\.\d+)?)$/)?.slice(1).map((end) => axis().round(Number(end))) ?? [];
  return from < to ? [from, to] : undefined;
}

const smoothing = () => Math.min(Math.max(Number(param("smoothing")) || 0, 0), 1);

export class Board {
  element = element("div.stack");
  #runs = [];
  #marks = [];
  #feeds = new Map();
  #clocks = new Map();
  #charts = new Map();
  #fields = new RangeFields((from, to) => this.zoom(from, to));
  #refresh;
  #frame;
  #watcher = new IntersectionObserver((entries) => this.#noticed(entries), { rootMargin: "200px" });

  constructor(page) {
    this.page = page;
    this.#refresh = page.poll(() => this.#update(), 2);
    addEventListener("resize", () => this.#drawSoon(), { signal: page.signal });
    page.signal.addEventListener("abort", () => {
      this.#watcher.disconnect();
      this.#charts.forEach((chart) => chart.dispose());
    });
  }

  /** `runs` are `{run, color}`, and `marks` are `{kind, step}`, with the `run` that they are of if there are several. */
  show(runs, marks = []) {
    const isOtherSet = runs.length !== this.#runs.length;
    [this.#runs, this.#marks] = [runs, marks];
    if (isOtherSet) this.#refresh();
    this.#draw();
  }

  /** All charts share one range, in steps or seconds. With no arguments it is the whole run. */
  zoom(from, to) {
    const { param: name, round, grain } = axis();
    const first = Math.max(round(from), 0);
    this.#fields.forget();
    this.#change({ [name]: to > from ? `${first}-${round(Math.max(to, first + grain))}` : null });
    this.#refresh();
  }

  point(x) {
    for (const chart of this.#charts.values()) if (chart.isVisible || x === null) chart.point(x);
  }

  widen(name) {
    this.#flip("wide", name);
  }

  #flip(list, item) {
    const items = params(list);
    this.#change({ [list]: items.includes(item) ? items.filter((one) => one !== item) : [...items, item] });
  }

  #change(changes) {
    setParams(changes);
    this.#drawSoon();
  }

  #drawSoon() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#draw());
  }

  #noticed(entries) {
    const charts = new Map([...this.#charts.values()].map((chart) => [chart.element, chart]));
    for (const { target, isIntersecting } of entries) charts.get(target).isVisible = isIntersecting;
    this.#refresh();
  }

  /** A run alone has its validation loss drawn over its training loss. */
  #linesOf(name) {
    const isAlone = this.#runs.length === 1;
    const lines = this.#runs.map(({ run, color }) => ({ run, name, color, label: isAlone ? name : run.name }));
    if (isAlone && name === "train/loss") lines.push({ ...lines[0], name: "val/loss", label: "val/loss", color: colour(1) });
    return lines.filter((line) => Object.hasOwn(line.run.latest, line.name));
  }

  async #update() {
    const wanted = [...this.#charts].flatMap(([name, chart]) => (chart.isVisible ? this.#linesOf(name) : []));
    if (!wanted.length) return;
    // Whoever shows the board tells of a run that was deleted.
    const updates = [...Map.groupBy(wanted, (line) => line.run.id).values()].map((lines) => unlessGone(this.#fetch(lines)));
    await Promise.all([loadPlotly(), ...updates]);
    this.#draw();
  }

  async #fetch(lines) {
    const [{ run }] = lines;
    if (axis() !== STEPS) await this.#readClock(run);
    const [zoom, scale] = [zoomed(), this.#scale(run)];
    const steps = zoom && scale?.stepsWithin(zoom);
    // The old feed stays on show until the new range has arrived.
    const known = this.#feeds.get(run.id);
    const feed = known?.steps === String(steps) ? known.feed : new Feed(this.page, run.id, steps);
    await feed.update([...new Set(lines.map((line) => line.name))]);
    this.#feeds.set(run.id, { steps: String(steps), feed });
  }

  async #readClock(run) {
    const stamp = `${run.state} ${run.attempts.length} ${run.step}`;
    if (this.#clocks.get(run.id)?.stamp === stamp) return;
    const clock = await this.page.get(`/runs/${run.id}/clock`);
    this.#clocks.set(run.id, { stamp, clock, scales: new Map() });
  }

  /** Where a run's steps lie on the axis. By time there is none until its clock has arrived. */
  #scale(run) {
    if (axis() === STEPS) return STEPS.scale();
    const { clock, scales } = this.#clocks.get(run.id) ?? {};
    if (clock && !scales.has(axis())) scales.set(axis(), axis().scale(clock));
    return scales?.get(axis());
  }

  #chart(name) {
    if (!this.#charts.has(name)) {
      this.#charts.set(name, new Chart(name, this));
      this.#watcher.observe(this.#charts.get(name).element);
    }
    return this.#charts.get(name);
  }

  #draw() {
    if (this.page.signal.aborted) return;
    const all = [...new Set(this.#runs.flatMap(({ run }) => Object.keys(run.latest)))];
    if (!all.length) return render(this.element, h("div.card", empty("No metrics yet", "Charts appear with the first step.")));
    const names = all.filter((name) => name.toLowerCase().includes(param("find").toLowerCase())).sort(inOrder);
    const lines = new Map(names.map((name) => [name, this.#linesOf(name).flatMap((line) => this.#placed(line))]));
    const extent = this.#extent();
    const groups = [...Map.groupBy(names, groupOf)].map(([group, members]) => this.#group(group, members));
    render(this.element, this.#toolbar(extent, [...lines.values()].flat()), this.#caveats(), groups.length ? groups : empty("No metric matches"));

    const marks = this.#marks.map((mark) => ({ ...mark, x: this.#scale(mark.run ?? this.#runs[0].run)?.place(mark.step, mark.kind !== "checkpoint") }));
    const settings = { axis: axis(), marks, smoothing: smoothing(), isLog: param("log") === "1" };
    const [zoom, wide] = [zoomed(), params("wide")];
    for (const [name, own] of lines) {
      const range = zoom ?? [extent[0], Math.max(extent[1], ...own.map(({ series }) => series.x.at(-1) ?? 0))];
      this.#chart(name).show({ ...settings, lines: own, range, isWide: wide.includes(name) });
    }
  }

  #placed(line) {
    const [series, scale] = [this.#feeds.get(line.run.id)?.feed.series.get(line.name), this.#scale(line.run)];
    return series && scale ? [{ ...line, series: scale.placed(series) }] : [];
  }

  /** From the first start to the last step, of all the runs. */
  #extent() {
    const ends = this.#runs.flatMap(({ run }) => this.#scale(run)?.ends(run) ?? []);
    const first = ends.length ? Math.min(...ends) : 0;
    return [first, Math.max(first + axis().grain, ...ends)];
  }

  #caveats() {
    if (axis() === STEPS) return null;
    return this.#runs.map(({ run }) => {
      const { steps, estimated_until: until } = this.#clocks.get(run.id)?.clock ?? {};
      if (!steps) return null;
      if (!steps.length) return h("div.callout", `${run.name} has not trained, so its points have no times. Chart them by step.`);
      return [
        steps[0] > 0 && h("div.callout", `${run.name} has no times before step ${whole(steps[0])}, so it is drawn from there.`),
        until != null && h("div.callout", `Up to step ${whole(until)}, ${run.name} kept only the times of its starts and checkpoints. Those between are estimated.`),
      ];
    });
  }

  #group(group, names) {
    const isOpen = !params("closed").includes(group);
    const title = h("button.fold", { "aria-expanded": isOpen, onclick: () => this.#flip("closed", group) }, group, h("span.muted", names.length));
    return h("section.group", { key: group }, title, isOpen && h("div.grid", names.map((name) => this.#chart(name).element)));
  }

  #toolbar(extent, lines) {
    const zoom = zoomed();
    const choose = (event) => {
      setParams({ by: event.target.value, seconds: null }); // a range of one kind of time means nothing in another
      this.zoom(...(zoomed() ?? []));
    };
    const axes = Object.entries(AXES).map(([name, { title }]) => [name, title]);
    const kinds = new Set(this.#marks.map((mark) => mark.kind));
    if (lines.some(({ series }) => series.nonfinite.some(Boolean))) kinds.add("non-finite");
    const oninput = (event) => this.#change({ smoothing: Number(event.target.value) || null });
    return h(
      "div.toolbar",
      searchBox("Filter metrics", param("find"), (find) => this.#change({ find })),
      h("label.inline", "Smoothing", h("input", { type: "range", min: 0, max: 1, step: 0.05, value: smoothing(), oninput })),
      toggle("Log scale", param("log") === "1", (on) => this.#change({ log: on ? 1 : null })),
      h("label.inline", "By", select({ "aria-label": "Chart by", value: axis() === STEPS ? "" : param("by"), onchange: choose }, [["", STEPS.title], ...axes])),
      this.#fields.show(axis(), zoom, extent),
      zoom && h("button", { onclick: () => this.zoom() }, "Reset zoom"),
      h("span.spacer"),
      [...kinds].map((kind) => h("span.line.muted", h("i.mark", { class: kind }), kind)),
    );
  }
}
