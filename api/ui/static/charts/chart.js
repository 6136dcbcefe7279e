// One chart. plotly reads markup in any text that it is given, so it gets only numbers and times: the title, the marks and
// the tooltip are ours.

import { element, h, render } from "../dom.js";
import { number, whole } from "../format.js";
import { icon } from "../icons.js";
import { swatch } from "../widgets.js";
import { nearest, smoothed } from "./series.js";

const MARGIN = { l: 54, r: 14, t: 8, b: 26, autoexpand: false };
const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false, showAxisDragHandles: false, showAxisRangeEntryBoxes: false };
const AXIS = { zeroline: false, nticks: 6, ticklabelstandoff: 4 };
const SPARSE = 40; // up to this many points are drawn as dots

function traces({ series, color }, smoothing, span) {
  const { x, values, min, max, followsPause } = series;
  // A line across a pause would read as a plateau.
  const broken = (column) => column.flatMap((value, index) => (followsPause[index] ? [null, value] : value));
  const trace = (y, line, more) => ({ type: "scatter", mode: "lines", x: broken(x), y: broken(y), line, ...more });
  const isBucketed = min.some((value, index) => value !== max[index]);
  const band = [trace(min, { width: 0 }, { connectgaps: true }), trace(max, { width: 0 }, { connectgaps: true, fill: "tonexty", fillcolor: `${color}38` })];
  const raw = smoothing > 0 ? [trace(values, { color: `${color}48`, width: 1 })] : [];
  const dots = x.length <= SPARSE && { mode: "lines+markers", marker: { color, size: 5 }, cliponaxis: false };
  return [...(isBucketed ? band : raw), trace(smoothed({ steps: x, values }, smoothing, span), { color, width: 1.6 }, dots)];
}

export class Chart {
  element = element("figure.card.chart");
  isVisible = false;
  #plot = element("div.plot");
  #shown = { lines: [], marks: [], range: [0, 1] };
  #drawn = [];
  #pointer = null;
  #isHovered = false;

  /** `board` is told of pointing, zooming and widening. */
  constructor(title, board) {
    this.title = title;
    this.board = board;
  }

  /** `lines` are `{label, color, series}`, and `marks` are `{kind, step, x}`. A series has `x`, its places on `axis`. */
  show(shown) {
    this.#shown = shown;
    this.element.classList.toggle("wide", shown.isWide);
    this.#frame();
    this.#plot.classList.toggle("stale", !shown.lines.length);
    if (this.isVisible && window.Plotly && shown.lines.length) this.#draw();
  }

  point(x) {
    this.#pointer = x;
    this.#frame();
  }

  dispose() {
    window.Plotly?.purge(this.#plot);
  }

  #draw() {
    const { lines, axis, range, smoothing, isLog } = this.#shown;
    const { clientWidth: width, clientHeight: height } = this.#plot;
    const inputs = [width, height, ...range, smoothing, isLog, ...lines.flatMap((line) => [line.series, line.color])];
    if (!width || (inputs.length === this.#drawn.length && inputs.every((input, index) => input === this.#drawn[index]))) return;
    const isFirst = !this.#drawn.length;
    this.#drawn = inputs;

    const isPositive = lines.every(({ series }) => series.min.every((value) => value >= 0)) && lines.some(({ series }) => series.max.some((value) => value > 0));
    // plotly gives a constant a margin of 1, in which a small one reads as zero.
    const level = lines[0].series.values[0];
    const isLevel = level && lines.every(({ series }) => [...series.min, ...series.max].every((value) => value === level));
    const scale = isLevel ? { type: "linear", range: [Math.min(0, 2 * level), Math.max(0, 2 * level)] } : { type: isLog && isPositive ? "log" : "linear" };
    const layout = {
      ...{ width, height, margin: MARGIN, showlegend: false, hovermode: false, paper_bgcolor: "#0000", plot_bgcolor: "#0000", font: { size: 11 } },
      dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger has to scroll the page
      xaxis: { ...AXIS, range: [...range], showgrid: false, ...axis.ticks(range, width) },
      yaxis: { ...AXIS, fixedrange: true, tickformat: ".5~g", minorloglabels: "complete", ...scale },
    };
    Plotly.react(this.#plot, lines.flatMap((line) => traces(line, smoothing, range[1] - range[0])), layout, CONFIG);
    if (!isFirst) return;
    this.#plot.on("plotly_relayout", (change) => "xaxis.range[0]" in change && this.board.zoom(change["xaxis.range[0]"], change["xaxis.range[1]"]));
    this.#plot.on("plotly_doubleclick", () => this.board.zoom());
  }

  #hover(event) {
    const { left, width } = this.#plot.getBoundingClientRect();
    const [from, to] = this.#shown.range;
    const share = (event.clientX - left - MARGIN.l) / (width - MARGIN.l - MARGIN.r);
    this.#isHovered = event.type === "pointermove" && share >= 0 && share <= 1;
    this.board.point(this.#isHovered ? this.#shown.axis.round(from + share * (to - from)) : null);
  }

  #frame() {
    const { lines, range, isWide } = this.#shown;
    const [from, to] = range;
    const left = (x) => `${(100 * (x - from)) / (to - from)}%`;
    const faults = lines.flatMap(({ series }) => series.x.flatMap((x, index) => (series.nonfinite[index] ? { kind: "non-finite", step: series.steps[index], x } : [])));
    const marks = [...this.#shown.marks, ...faults].filter(({ x }) => x >= from && x <= to);
    const readings = lines.filter(({ series }) => series.steps.length).map((line) => reading(line, this.#pointer ?? to));
    const overlay = h(
      "div.overlay",
      { style: { inset: `${MARGIN.t}px ${MARGIN.r}px ${MARGIN.b}px ${MARGIN.l}px` } },
      marks.map(({ kind, x }) => h("i.mark", { class: kind, style: { left: left(x) } })),
      this.#pointer !== null && h("i.crosshair", { style: { left: left(this.#pointer) } }),
      this.#isHovered && this.#tooltip(readings, marks),
    );
    const widen = { "aria-label": `Widen ${this.title}`, "aria-pressed": isWide, onclick: () => this.board.widen(this.title) };
    const hover = (event) => this.#hover(event);
    render(
      this.element,
      h("header", h("h2", { title: this.title }, this.title), readings.slice(0, 3).map((one) => h("span.reading", { title: `${one.label} at step ${whole(one.step)}` }, lines.length > 1 && swatch(one.color), one.text)), h("button.quiet.square", widen, icon("widen"))),
      h("div.canvas", { onpointermove: hover, onpointerleave: hover }, this.#plot, overlay),
    );
  }

  #tooltip(readings, marks) {
    const { axis, range: [from, to] } = this.#shown;
    const near = Map.groupBy(marks.filter(({ x }) => Math.abs(x - this.#pointer) <= (to - from) / 60), (mark) => mark.kind);
    return h(
      "div.tooltip",
      { class: this.#pointer > (from + to) / 2 ? "left" : "right" },
      readings.map((one) => h("div", h("div.line", swatch(one.color), h("span.name", one.label), h("strong", one.text)), h("small", `${axis.where(one.step, one.x)}${one.spread}`))),
      [...near].map(([kind, [{ step }]]) => h("div.line", h("i.mark", { class: kind }), `${kind} at ${whole(step)}`)),
    );
  }
}

function reading({ label, color, series }, x) {
  const index = nearest(series.x, x);
  const [value, min, max] = [series.values[index], series.min[index], series.max[index]];
  return { label, color, step: series.steps[index], x: series.x[index], text: value === null ? "not finite" : number(value), spread: min === max ? "" : `, ${number(min)} to ${number(max)}` };
}
