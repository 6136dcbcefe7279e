// The charts of one run or several, grouped by prefix. Only those in view are fetched and drawn.

import { param, params, setParams } from "../address.js";
import { element, h, render } from "../dom.js";
import { byName } from "../format.js";
import { colour, empty, searchBox, toggle } from "../widgets.js";
import { Chart } from "./chart.js";
import { Feed } from "./feed.js";
import { loadPlotly } from "./plotly.js";

const FIRST_GROUPS = ["train", "val", "speed", "time"];
const FIRST_NAMES = [/^\w+\/loss$/, /loss/, /\/grad_norm$/, /\/lr$/];

const groupOf = (name) => (name.includes("/") ? name.split("/")[0] : "other");
const rank = (index) => (index < 0 ? 99 : index);
const inOrder = (a, b) =>
  rank(FIRST_GROUPS.indexOf(groupOf(a))) - rank(FIRST_GROUPS.indexOf(groupOf(b))) ||
  byName(groupOf(a), groupOf(b)) ||
  rank(FIRST_NAMES.findIndex((pattern) => pattern.test(a))) - rank(FIRST_NAMES.findIndex((pattern) => pattern.test(b))) ||
  byName(a, b);

function zoomed() {
  const [from, to] = param("steps").match(/^(\d{1,15})-(\d{1,15})$/)?.slice(1).map(Number) ?? [];
  return from < to ? [from, to] : undefined;
}

const smoothing = () => Math.min(Math.max(Number(param("smoothing")) || 0, 0), 1);

export class Board {
  element = element("div.stack");
  #runs = [];
  #marks = [];
  #feeds = new Map();
  #charts = new Map();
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

  /** `runs` are `{run, color}`. */
  show(runs, marks = []) {
    const isOtherSet = runs.length !== this.#runs.length;
    [this.#runs, this.#marks] = [runs, marks];
    if (isOtherSet) this.#refresh();
    this.#draw();
  }

  /** All charts share one range of steps. With no arguments it is the whole run. */
  zoom(from, to) {
    const first = Math.max(Math.floor(from), 0);
    this.#change({ steps: to > from ? `${first}-${Math.max(Math.ceil(to), first + 1)}` : null });
    this.#refresh();
  }

  point(step) {
    for (const chart of this.#charts.values()) if (chart.isVisible || step === null) chart.point(step);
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
    const steps = param("steps");
    const updates = [...Map.groupBy(wanted, (line) => line.run.id)].map(async ([id, lines]) => {
      // The old feed stays on show until the new range has arrived.
      const known = this.#feeds.get(id);
      const feed = known?.steps === steps ? known.feed : new Feed(this.page, id, zoomed());
      await feed.update([...new Set(lines.map((line) => line.name))]);
      this.#feeds.set(id, { steps, feed });
    });
    await Promise.all([loadPlotly(), ...updates]);
    this.#draw();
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
    const seriesOf = ({ run, name }) => this.#feeds.get(run.id)?.feed.series.get(name);
    const lines = new Map(names.map((name) => [name, this.#linesOf(name).map((line) => ({ ...line, series: seriesOf(line) })).filter((line) => line.series)]));
    const step = Math.max(1, ...this.#runs.map(({ run }) => run.step));
    const groups = [...Map.groupBy(names, groupOf)].map(([group, members]) => this.#group(group, members));
    render(this.element, this.#toolbar(step, [...lines.values()].flat()), groups.length ? groups : empty("No metric matches"));

    const settings = { marks: this.#marks, smoothing: smoothing(), isLog: param("log") === "1" };
    const [zoom, wide] = [zoomed(), params("wide")];
    for (const [name, own] of lines) {
      const range = zoom ?? [0, Math.max(step, ...own.map(({ series }) => series.steps.at(-1) ?? 0))];
      this.#chart(name).show({ ...settings, lines: own, range, isWide: wide.includes(name) });
    }
  }

  #group(group, names) {
    const isOpen = !params("closed").includes(group);
    const title = h("button.fold", { "aria-expanded": isOpen, onclick: () => this.#flip("closed", group) }, group, h("span.muted", names.length));
    return h("section.group", { key: group }, title, isOpen && h("div.grid", names.map((name) => this.#chart(name).element)));
  }

  #toolbar(step, lines) {
    const [from, to] = zoomed() ?? [];
    const end = (label, value, placeholder, change) =>
      h("input.step", { key: label, type: "number", min: 0, "aria-label": label, value: value ?? "", placeholder, onchange: (event) => change(event.target.valueAsNumber) });
    const kinds = new Set(this.#marks.map((mark) => mark.kind));
    if (lines.some(({ series }) => series.nonfinite.some(Boolean))) kinds.add("non-finite");
    const oninput = (event) => this.#change({ smoothing: Number(event.target.value) || null });
    return h(
      "div.toolbar",
      searchBox("Filter metrics", param("find"), (find) => this.#change({ find })),
      h("label.inline", "Smoothing", h("input", { type: "range", min: 0, max: 1, step: 0.05, value: smoothing(), oninput })),
      toggle("Log scale", param("log") === "1", (on) => this.#change({ log: on ? 1 : null })),
      h("span.inline", { title: "Or drag across a chart" }, "Steps", end("First step", from, 0, (value) => this.zoom(value || 0, to ?? step)), "to", end("Last step", to, step, (value) => this.zoom(from ?? 0, value || step))),
      to && h("button", { onclick: () => this.zoom() }, "Reset zoom"),
      h("span.spacer"),
      [...kinds].map((kind) => h("span.line.muted", h("i.mark", { class: kind }), kind)),
    );
  }
}
