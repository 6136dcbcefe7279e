// Small pieces that several views share.

import { withQuery } from "./api.js";
import { h } from "./dom.js";
import { ago, duration, moment, percent, whole } from "./format.js";

export const ENDED = ["succeeded", "failed", "cancelled"];
export const ACTIVE = ["starting", "running", "publishing"];

// Each stands out on both themes.
const PALETTE = ["#6c66f0", "#ec8a1c", "#12a594", "#e5508f", "#2f9bea", "#8fa918", "#b25ce0", "#df5445", "#a67c52", "#7d8ba1"];
export const colour = (index) => PALETTE[index % PALETTE.length];
export const swatch = (color) => h("i.swatch", { style: { background: color } });

export const badge = (text, tone = text) => h("span.badge", { class: tone }, text);
export const stateBadge = (job) => (job.requested ? badge({ pause: "pausing", cancel: "cancelling" }[job.requested], "paused") : badge(job.state));
export const runLink = (run) => h("a.name", { href: `/ui/runs/${run.id}`, title: run.name }, run.name);
export const tagLinks = (run) => run.tags.map((tag) => h("a.tag", { href: withQuery("/ui", { tag }) }, tag));
export const when = (time) => h("time", { datetime: time, title: moment(time) }, ago(time));
export const empty = (title, ...advice) => h("div.empty", h("h2", title), advice.map((line) => h("p", line)));
export const card = (title, ...content) => h("section.card", h("header", [title].flat().map((part, index) => (index ? part : h("h2", part)))), content);
export const stat = (label, value, ...more) => h("div.stat", { key: label }, h("dt", { title: label }, label), h("dd", value), more.map((one) => one && h("dd.more", one)));

export function methodOf({ method, spec }) {
  if (method === "script") return `script ${spec.script.entry}`;
  return method.includes(":") ? method : `${method} ${spec.preset}`;
}

/** Until a fork makes a step, its `latest` and `sparkline` are its parent's. */
export const hasTrained = (run) => run.step > (run.forked_from?.step ?? 0);

/** A person or a search stopped it on purpose, so what follows is a resume and not a restart. */
export const wasPaused = (attempt) => /^(paused|cancelled)\b|^it has stopped, and its search/.test(attempt.end_reason ?? "");

export function shape({ nodes, processes_per_node: processes, device }) {
  const unit = { cuda: "GPU", cpu: "CPU slot" }[device] ?? "device";
  return `${nodes > 1 ? `${nodes} × ` : ""}${processes} ${unit}${nodes * processes > 1 ? "s" : ""}`;
}

export function meter(share, label, tone) {
  const props = { class: tone, role: "progressbar", "aria-label": label, "aria-valuenow": Math.round(100 * share) };
  return h("div.meter", props, h("i", { style: { width: `${100 * Math.min(share, 1)}%` } }));
}

export const progress = (run) => meter(run.total_steps ? run.step / run.total_steps : 0, "Progress", run.state);
export const stepOf = (run) => [whole(run.step), h("span.muted", run.total_steps ? ` / ${whole(run.total_steps)}` : "")];

/** A heading that ends in `#` is that of a column of numbers. */
export function table(headings, rows) {
  const cells = headings.map((one) => h("th", { class: one.endsWith("#") && "num" }, one.replace(/#$/, "")));
  return h("div.scroll", h("table", h("thead", h("tr", cells)), h("tbody", rows)));
}

/** On a phone each row is a block of labelled cells, so that a reason or a button is never off the screen. */
export function stackedTable(headings, rows) {
  for (const row of rows) {
    const cells = row.children.flat().filter(Boolean);
    for (const [index, cell] of cells.entries()) cell.props["data-label"] = headings[index]?.replace(/#$/, "") || null;
  }
  return h("div.stacked", table(headings, rows));
}

/** `options` are values, or pairs of a value and its text. */
export function select(props, options) {
  return h("select", props, options.map((one) => [one].flat()).map(([value, text = value]) => h("option", { value }, text)));
}

export function toggle(label, checked, change) {
  return h("label.inline", { key: label }, h("input", { type: "checkbox", checked, onchange: (event) => change(event.target.checked) }), label);
}

export function searchBox(label, value, change) {
  return h("input.search", { type: "search", placeholder: label, "aria-label": label, value, oninput: (event) => change(event.target.value) });
}

export function tabs(current, names, link) {
  const tab = (name) => h("a", { href: link(name), "aria-current": name === current ? "page" : null }, name);
  return h("nav.tabs", { "aria-label": "Views" }, names.map(tab));
}

/** Parts of a whole, as one bar and a table. Each is `{label, seconds, color, note}`. */
export function shares(parts) {
  const total = parts.reduce((sum, part) => sum + part.seconds, 0) || 1;
  const piece = (part) => h("i", { title: part.label, style: { flex: part.seconds / total, background: part.color } });
  const row = (part) =>
    h("tr", h("th", swatch(part.color), part.label), h("td.muted.wrap", part.note), h("td.num", duration(part.seconds)), h("td.num.strong", percent(part.seconds / total)));
  return [h("div.shares", parts.filter((part) => part.seconds > 0).map(piece)), h("table.plain", h("tbody", parts.map(row)))];
}

export function sparkline(values) {
  const finite = values.filter(Number.isFinite);
  const [low, high] = [Math.min(...finite), Math.max(...finite)];
  const x = (index) => (2 + (84 * index) / Math.max(values.length - 1, 1)).toFixed(1);
  const y = (value) => (high > low ? 22 - (20 * (value - low)) / (high - low) : 12).toFixed(1);
  const line = values.map((value, index) => (Number.isFinite(value) ? `${Number.isFinite(values[index - 1]) ? "L" : "M"}${x(index)} ${y(value)}h0` : ""));
  const faults = values.map((value, index) => !Number.isFinite(value) && h("circle", { cx: x(index), cy: 3, r: 1.8 }));
  return h("svg.sparkline", { viewBox: "0 0 88 24", "aria-hidden": true }, h("path", { d: line.join("") }), faults);
}

/** Why a job failed, with its traceback folded away. */
export function failure(job, ...more) {
  const { message = job.reason, rank, traceback } = job.error ?? {};
  const context = [rank != null && `rank ${rank}`, job.reason && !job.reason.includes(message) && job.reason].filter(Boolean).join(" · ");
  const folded = traceback && h("details", h("summary", "Traceback"), h("pre", traceback));
  return h("div.callout.bad", h("strong", message), context && h("p", context), folded, more);
}

export function yaml(text) {
  const line = (one) => {
    const [, key = "", rest] = one.match(/^([ -]*[\w.]+:)?(.*)$/s);
    return [h("span.muted", key), `${rest}\n`];
  };
  return h("pre.yaml", text.split("\n").map(line));
}
