// Whose the store's bytes are, and `gc`. Each lists the whole store, so neither is repeated unasked.

import { actionButton, dialog, expected, needs, toast } from "../actions.js";
import { may, request } from "../api.js";
import { h } from "../dom.js";
import { bytes, clock, percent, whole } from "../format.js";
import { badge, card, meter, stackedTable, stat } from "../widgets.js";
import { intro, warnings } from "./parts.js";

const SECONDS = 3600;
const [MOST_RUNS, MOST_ITEMS] = [50, 100];
const SHARED = { code: "code archives", uploads: "uploads", prepared: "prepared data", listening: "listening tests", unknown: "runs that the database lacks", other: "other files" };
const KINDS = {
  leftover: "files of what has been deleted",
  damaged: "checkpoints that failed their hashes",
  code: "code that no job names",
  upload: "uploads that no job names",
  prepared: "prepared data; a job that misses it prepares it again",
  unknown: "folders that the database does not list",
};

export function openStorage(page, show) {
  let found, countedAt, preview, problem;
  let [isDue, isLooking] = [true, false];
  const options = { older_than_days: 7, unknown: false };
  const refresh = page.poll(async () => {
    if (!isDue) return;
    draw();
    found = await request("GET", `/storage?limit=${MOST_RUNS}`, { signal: page.signal, seconds: SECONDS });
    [isDue, countedAt] = [false, Date.now()];
    draw();
  }, 10);

  function recount() {
    isDue = true;
    refresh();
  }

  async function look(event) {
    event.preventDefault();
    if (isLooking) return;
    const asked = { ...options };
    [isLooking, preview, problem] = [true];
    draw();
    try {
      preview = { ...(await request("POST", "/gc?dry_run=true", { body: asked, seconds: SECONDS })), asked };
    } catch (error) {
      problem = expected(error).message;
    }
    isLooking = false;
    draw();
  }

  function free({ size, sizes, asked }) {
    async function act() {
      const freed = await request("POST", "/gc", { body: asked, seconds: SECONDS });
      toast(`Freed ${bytes(freed.size)}`);
      [preview, problem] = [null, freed.warnings.filter((one) => !preview.warnings.includes(one)).join("\n")];
      recount();
    }
    const risk = sizes.unknown > 0 && h("div.callout.bad", `${bytes(sizes.unknown)} of it is in folders that the database does not list. They may be another service's, or a lost database's.`);
    dialog(`Free ${bytes(size)}?`, [h("p", "These files are deleted for good. No checkpoint that a run lists is among them."), risk], { confirm: "Delete the files", tone: "danger", act });
  }

  function collection() {
    if (!may("admin")) return h("p.muted", "Only admins free the files that nothing needs. Deleting a run or a checkpoint frees its own.");
    const set = (name, read) => (event) => {
      options[name] = read(event.target);
      draw();
    };
    const days = h("input.days", { type: "number", min: 0, step: "any", required: true, value: options.older_than_days, oninput: set("older_than_days", (field) => field.value) });
    const isCurrent = preview && JSON.stringify(preview.asked) === JSON.stringify(options);
    return h(
      "div.stack",
      h(
        "form.toolbar",
        { onsubmit: look },
        h("label.inline", "Keep unused files for", days, "days"),
        h("label.inline", h("input", { type: "checkbox", checked: options.unknown, onchange: set("unknown", (field) => field.checked) }), "Also folders that the database lacks"),
        h("button", needs("admin"), isLooking ? "Looking…" : "See what can be freed"),
        isCurrent && preview.items.length > 0 && actionButton(`Free ${bytes(preview.size)}`, () => free(preview), { tone: "danger", role: "admin" }),
      ),
      h("p.problem", { role: "alert" }, problem),
      isCurrent && waste(preview),
    );
  }

  function draw() {
    if (!found) return show(h("p.empty", "Counting the store…"));
    const inRuns = found.projects.reduce((sum, one) => sum + one.size, 0);
    show(
      intro(isDue ? "Counting the store…" : `Counted in the store at ${clock(countedAt)}.`, actionButton("Count again", recount, { role: "viewer" })),
      warnings(found.warnings),
      h("dl.stats.card", stat("In the store", bytes(found.size)), stat("In runs", bytes(inRuns), "checkpoints, samples and results"), stat("Shared", bytes(found.size - inRuns), "what is no run's")),
      card("Free space", collection()),
      found.size > 0 && card("By project", byProject(found)),
      found.runs.length > 0 && card(found.runs.length < MOST_RUNS ? "By run" : `The ${MOST_RUNS} largest runs`, byRun(found.runs)),
    );
  }
}

function byProject({ projects, shared, size: all }) {
  const row = (subject, name, runs, size) =>
    h("tr", h("td.subject", subject), h("td.num", runs), h("td.num", bytes(size)), h("td.portion", h("div.line", meter(size / all, `Share of ${name}`), h("span.share.num", percent(size / all)))));
  const others = Object.entries(shared).filter(([, size]) => size > 0).map(([kind, size]) => row(h("span.muted", SHARED[kind] ?? kind), kind, "", size));
  return stackedTable(["Project", "Runs#", "Size#", "Share"], [...projects.map((one) => row(h("span.name", one.name), one.name, whole(one.runs), one.size)), ...others]);
}

function byRun(runs) {
  const row = (run) =>
    h("tr", { key: run.id }, h("td.subject", h("a.name", { href: `/ui/runs/${run.id}/checkpoints` }, run.name), h("small", `${run.project} · ${run.owner}`)), h("td", badge(run.state)), h("td.num", whole(run.checkpoints)), h("td.num", bytes(run.size)));
  return stackedTable(["Run", "State", "Checkpoints#", "Size#"], runs.map(row));
}

function waste({ sizes, items, warnings: told }) {
  if (!items.length) return [warnings(told), h("p", "Nothing can be freed.")];
  const kind = ([name, size]) => h("tr", h("th", name), h("td.wrap.grow.muted", KINDS[name]), h("td.num.strong", bytes(size)));
  const item = (one) => h("tr", h("td.wrap", h("code", one.name)), h("td", one.kind), h("td.num", bytes(one.size)));
  const summary = h("summary", items.length > MOST_ITEMS ? `The ${MOST_ITEMS} largest` : "Each of them");
  return [warnings(told), h("table.plain", h("tbody", Object.entries(sizes).map(kind))), h("details", summary, stackedTable(["Name", "Kind", "Size#"], items.slice(0, MOST_ITEMS).map(item)))];
}
