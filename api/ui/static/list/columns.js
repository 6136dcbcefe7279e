// The columns of the list of runs, and the orders that they stand for.

import { linkWith, param, params } from "../address.js";
import { h } from "../dom.js";
import { duration, NONE, number, whole } from "../format.js";
import { hasTrained, methodOf, progress, runLink, sparkline, stateBadge, stepOf, when } from "../widgets.js";

const MOST_TAGS = 8;
const ARROWS = { ascending: "↑", descending: "↓" };
const isInherited = (run) => run.forked_from && !hasTrained(run);
/** A long name breaks between its parts, and never inside a number. */
export const breakable = (text) => text.split(/(?<=[=/:]|\D\.)/).map((part) => [part, h("wbr")]);
const none = () => h("span.muted", NONE);

export const sortParam = () => param("sort") || "-created";
export const reversed = (sort) => (sort.startsWith("-") ? sort.slice(1) : `-${sort}`);
export const narrowed = (name, value) => linkWith({ [name]: value, page: null });

// `sort` is the order that a first click asks for.
export const COLUMNS = [
  { label: "Run", kind: "title", sort: "name", cell: title },
  { label: "State", kind: "state", sort: "state", cell: state },
  { label: "Method", kind: "roomy", sort: "method", cell: (run) => [h("div.method", breakable(methodOf(run))), run.spec.code && h("small", "own code")] },
  { label: "Progress", kind: "progress", sort: "-step", cell: (run) => [stepOf(run), progress(run), h("small", time(run))] },
  { label: "Loss", kind: "loss", sort: "train/loss", cell: loss },
  { label: "Score", kind: "result", sort: "primary", cell: (run) => score(run, run.primary) },
  { label: "Created", kind: "roomy", sort: "-created", cell: (run) => [when(run.created_at), h("small", h("a", { href: narrowed("owner", run.owner) }, run.owner))] },
];

export const isSortedBy = (column, order) => column.sort.replace(/^-/, "") === order.name;

/** What the list is sorted by is always on show: a score in place of the primary one, and a metric in place of the loss. */
export function columnsFor(order) {
  if (COLUMNS.some((column) => isSortedBy(column, order))) return COLUMNS;
  const { name } = order;
  const [kind, cell] = order.kind === "score" ? ["result", (run) => score(run, name)] : ["loss", (run) => metric(run, name)];
  return COLUMNS.map((column) => (column.kind === kind ? { label: name, kind, sort: name, cell } : column));
}

/** The order in words, since an arrow cannot say which end of a score is good. */
export function orderText({ name, kind, direction }) {
  if (kind === "score") return sortParam().startsWith("-") ? "worst first" : "best first";
  const ends = name === "created" ? ["oldest first", "newest first"] : kind === "metric" || name === "step" ? ["lowest first", "highest first"] : ["A to Z", "Z to A"];
  return ends[Number(direction === "descending")];
}

export function heading(column, order) {
  const { label, kind, sort } = column;
  if (!isSortedBy(column, order)) return h("th", { key: sort, class: kind }, h("a", { href: narrowed("sort", sort) }, label));
  const arrow = order.direction && h("span.arrow", { "aria-hidden": true }, ARROWS[order.direction]);
  return h("th", { key: sort, class: kind, "aria-sort": order.direction ?? "other" }, h("a", { href: narrowed("sort", reversed(sortParam())) }, label, arrow), order.kind === "score" && h("span.muted", ` ${orderText(order)}`));
}

function title(run) {
  const tag = (one) => h("a.tag", { href: narrowed("tag", [...new Set([...params("tag"), one])]) }, h("span", breakable(one)));
  const hidden = run.tags.slice(MOST_TAGS);
  return [
    h("div.line", runLink(run), run.tags.slice(0, MOST_TAGS).map(tag), hidden.length > 0 && h("span.muted", { title: hidden.join(", ") }, `+${hidden.length} more`)),
    h("small.line", h("code", run.id), h("a", { href: narrowed("project", run.project) }, run.project)),
  ];
}

function state(run) {
  const why = ["failed", "queued", "starting"].includes(run.state) && (run.error?.message ?? run.reason);
  return [stateBadge(run), why && h("small", { title: why }, why), run.stopped_early && h("small", { title: run.reason }, "stopped early")];
}

/** Only the time with devices held is running time. */
function time({ goodput, attempts, eta_seconds: left }) {
  if (left != null) return `${duration(left)} left`;
  return attempts.length > 0 && `ran ${duration(Math.round(goodput.total - goodput.queued - goodput.paused))}`;
}

function loss(run) {
  const value = run.latest["train/loss"];
  return value === undefined || isInherited(run) ? none() : h("div.line", { title: "The latest train/loss" }, sparkline(run.sparkline), number(value));
}

function metric(run, name) {
  if (!Object.hasOwn(run.latest, name)) return none();
  return [h("span.strong", number(run.latest[name])), h("small", `${isInherited(run) ? "its parent's" : "last"} ${name}`)];
}

/** A run's own scores are all from its newest checkpoint that was evaluated as its spec says. */
function score(run, name) {
  if (!Object.hasOwn(run.scores, name)) return none();
  const { evaluation, data } = run.spec;
  const stated = evaluation.data ?? data.validation;
  const sources = stated ?? data.train ?? [];
  const place = (part) => `${stated || !sources.length ? "" : "held-out "}${sources.map((source) => source[part]).join(", ") || "its own data"}`;
  const weights = evaluation.weights && evaluation.weights !== "raw" ? `, ${evaluation.weights} weights` : "";
  const step = `step ${whole(run.scored_step)}${weights}`;
  return [h("span.strong", number(run.scores[name])), h("span.muted", ` ${name}`), h("small", { title: `${step}, on ${place("uri")}` }, `${step}, on ${place("name")}`)];
}
