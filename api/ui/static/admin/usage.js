// Device hours: over time, and by whom.

import { go, linkWith, param } from "../address.js";
import { h } from "../dom.js";
import { percent, whole } from "../format.js";
import { card, colour, empty, meter, select, stackedTable, stat, swatch } from "../widgets.js";
import { projectNames } from "./parts.js";

const DAY_MS = 86_400_000;
const [MOST_ROWS, MOST_COLOURS] = [200, 8];
const OTHERS = "var(--edge)";
// Each has its text, its bars' period, and how many of those it spans.
const RANGES = { week: ["Last 7 days", "day", 7], month: ["Last 30 days", "day", 30], quarter: ["Last 13 weeks", "week", 13], year: ["Last 12 months", "month", 12], all: ["All time", "month"] };
const KEYS = { project: ["Project", "project"], owner: ["Owner", "owner"], run: ["Run", "run_id"], gpu: ["GPU", "gpu_model"] };
const UNITS = { gpu_hours: "GPU hours", cpu_hours: "CPU slot hours" };

const hours = (value) => (value >= 100 ? whole(Math.round(value)) : String(Number(value.toPrecision(value >= 1 ? 3 : 2))));
const total = (rows, unit) => rows.reduce((sum, row) => sum + row[unit], 0);
const chosen = (name, options, otherwise) => (Object.hasOwn(options, param(name)) ? param(name) : otherwise);

/** The first day of the period that lies `back` periods before this one. Days are UTC's, and weeks begin on Monday. */
function firstDay(period, back) {
  const now = new Date();
  const days = period === "week" ? 7 * back + ((now.getUTCDay() + 6) % 7) : back;
  const day = period === "month" ? Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - back) : now - days * DAY_MS;
  return new Date(day).toISOString().slice(0, 10);
}

export function openUsage(page, show) {
  const [range, by] = [chosen("range", RANGES, "month"), chosen("by", KEYS, "project")];
  const [, period, periods] = RANGES[range];
  const stacked = by === "run" ? "project" : by; // runs are too many for a colour each
  let projects = [];
  const menu = (label, name, value, options) => select({ key: name, "aria-label": label, value, onchange: (event) => go(linkWith({ [name]: event.target.value })) }, options);
  const controls = () =>
    h(
      "div.toolbar",
      menu("Range", "range", range, Object.entries(RANGES).map(([name, [text]]) => [name, text])),
      menu("Group by", "by", by, Object.entries(KEYS).map(([name, [text]]) => [name, `By ${name === "gpu" ? text : name}`])),
      menu("Project", "project", param("project"), [["", "All projects"], ...new Set([param("project"), ...projectNames(projects)].filter(Boolean))]),
    );

  page.poll(async () => {
    const query = { since: periods && firstDay(period, periods - 1), project: param("project") };
    const [overTime, totals, listed] = await Promise.all([page.all("/usage", { ...query, by: stacked, period }), page.get("/usage", { ...query, by, limit: MOST_ROWS }), page.all("/projects")]);
    projects = listed;
    if (!overTime.length) return show(controls(), h("div.card", empty("No devices were held in this range", "A job is charged from when it gets its devices until it gives them back.")));

    const field = KEYS[stacked][1];
    const groups = [...Map.groupBy(overTime, (row) => row[field])].sort(([, one], [, other]) => total(other, "gpu_hours") - total(one, "gpu_hours") || total(other, "cpu_hours") - total(one, "cpu_hours"));
    const colours = new Map(groups.slice(0, MOST_COLOURS).map(([name], index) => [name, colour(index)]));
    const days = [firstDay(period, 0)];
    while (days[0] > (query.since ?? overTime[0].period)) days.unshift(firstDay(period, days.length));
    const units = Object.keys(UNITS).filter((unit) => total(overTime, unit) > 0);
    const span = query.since ? `since ${query.since}, UTC` : "since the beginning";
    show(
      controls(),
      h("dl.stats.card", Object.entries(UNITS).map(([unit, label]) => stat(label, hours(total(overTime, unit)), span))),
      units.map((unit) => card(`${UNITS[unit]} a ${period}, by ${stacked === "gpu" ? "GPU" : stacked}`, bars(overTime, unit, days, field, colours))),
      h("section.card.flush", shareTable(totals.items, by, units[0], total(overTime, units[0]), by === stacked && colours)),
      totals.next_cursor && h("p.muted", `These are the first ${MOST_ROWS}.`),
      h("p.muted", "Loading, saving, evaluations and deleted runs all count. Jobs that are under way are charged up to now."),
    );
  }, 30);
  return [controls(), h("p.empty", "Loading…")]; // so that a menu keeps the focus
}

const nameOf = (value, field) => value ?? (field === "gpu_model" ? "no GPU" : "none");

function bars(rows, unit, days, field, colours) {
  const used = rows.filter((row) => row[unit] > 0);
  const byDay = Map.groupBy(used, (row) => row.period);
  const highest = Math.max(...[...byDay.values()].map((own) => total(own, unit)));
  const parts = (own) =>
    [...[...colours].map(([name, color]) => [nameOf(name, field), color, own.filter((row) => row[field] === name)]), ["all others", OTHERS, own.filter((row) => !colours.has(row[field]))]]
      .map(([name, color, some]) => ({ name, color, value: total(some, unit) }))
      .filter((part) => part.value > 0);
  function bar(day) {
    const own = parts(byDay.get(day) ?? []);
    const title = [day, ...own.map((part) => `${part.name}: ${hours(part.value)} h`)].join("\n");
    return h("div.bar", { key: day, title, role: "img", "aria-label": title }, own.map((part) => h("i", { style: { height: `${(100 * part.value) / highest}%`, background: part.color } })));
  }
  return [
    h("div.bars", h("small.scale", h("span", hours(highest)), h("span", hours(highest / 2)), h("span", "0")), h("div.periods", days.map(bar)), h("small.days", h("span", days[0]), days.length > 1 && h("span", days.at(-1)))),
    h("div.toolbar.key", parts(used).map((part) => h("span.line", swatch(part.color), h("span.name.muted", part.name)))),
  ];
}

function shareTable(rows, by, unit, all, colours) {
  const [heading, field] = KEYS[by];
  function row(one) {
    const name = nameOf(one[field], field);
    const subject = by === "run" ? [one.run_name ? h("a.name", { href: `/ui/runs/${name}` }, one.run_name) : "a job of no run", h("small", name)] : h("span.line", swatch(colours.get(one[field]) ?? OTHERS), h("span.name", name));
    const share = h("div.line", meter(one[unit] / all, `Share of ${name}`), h("span.share.num", percent(one[unit] / all)));
    return h("tr", { key: name }, h("td.subject", subject), h("td.num", hours(one.gpu_hours)), h("td.num", hours(one.cpu_hours)), h("td.portion", share));
  }
  return stackedTable([heading, "GPU hours#", "CPU slot hours#", `Share of the ${UNITS[unit]}`], rows.map(row));
}
