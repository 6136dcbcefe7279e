// How the code and the packages of two runs differ.

import { param, setParams } from "../address.js";
import { element, h } from "../dom.js";
import { counted, NONE } from "../format.js";
import { unlessGone } from "../gone.js";
import { badge, card, empty, select, swatch } from "../widgets.js";
import { patch } from "./source.js";

const MOST_FILES = 300;
const TONES = { added: "passed", removed: "failed", changed: "paused" };

function fileCard({ path, change, hunks, note }) {
  const count = (sign) => hunks.filter((line) => line[0] === sign).length;
  const sizes = hunks.length > 0 && [h("span.added", `+${count("+")}`), h("span.removed", `−${count("-")}`)];
  const summary = h("summary", h("code", path), badge(change, TONES[change]), sizes);
  return h("details.card.flush.patch", { open: true }, summary, hunks.length > 0 && patch(path, hunks), note && h("p.muted", `${note[0].toUpperCase()}${note.slice(1)}.`));
}

export function codeDifferenceTab(page, draw) {
  const known = new Map(); // by pair, so that a poll unpacks nothing
  let runs = [];

  function pair() {
    const from = runs.find(({ run }) => run.id === param("from")) ?? runs[0];
    const others = runs.filter((one) => one !== from);
    return [from, others.find(({ run }) => run.id === param("to")) ?? others[0]];
  }

  // A run's packages become known as it starts, and again with its first checkpoint.
  const keyOf = (entries) => entries.map(({ run }) => `${run.id} ${run.state}`).join(" ");

  async function fetchPair() {
    const entries = pair();
    if (!entries[1] || known.has(keyOf(entries))) return;
    const [a, b] = entries.map(({ run }) => run.id);
    const reply = await unlessGone(page.get("/code/difference", { a, b }));
    known.set(keyOf(entries), reply && { ...reply, cards: element("div.stack", reply.files.slice(0, MOST_FILES).map(fileCard)) });
  }
  const refresh = page.poll(() => runs.length && fetchPair().then(draw), 30);

  function packages({ packages: changed, has_installed: hasInstalled }, entries) {
    const scope = hasInstalled ? "Of what each run requires, and the versions that wrote its newest checkpoint." : "Of what each run's code requires. Installed versions are compared once both have a checkpoint.";
    const row = ([name, versions]) => h("tr", h("th", h("code", name)), versions.map((version, index) => h("td.wrap", h("code", { class: index === 1 && "differs" }, version ?? NONE))));
    const head = h("thead", h("tr", h("th", "Package"), entries.map(({ run, color }) => h("th", swatch(color), run.name))));
    const rows = Object.entries(changed).map(row);
    return card(rows.length ? `${counted(rows.length, "package")} ${rows.length === 1 ? "differs" : "differ"}` : "No package differs", h("p.muted", scope, entries.some(({ run }) => run.spec.code && !run.attempts.length) && " A run that has not started may not have its requirements resolved yet."), rows.length > 0 && h("div.scroll", h("table", head, h("tbody", rows))));
  }

  function files({ files: changed, cards }, [from, to]) {
    const without = [from, to].filter(({ run }) => !run.spec.code);
    if (!changed.length) return h("div.card", empty(without.length === 2 ? "Neither run has code of its own" : "Their files are the same"));
    const isPartial = changed.length > MOST_FILES || changed.some(({ note }) => /too much|not compared|are cut/.test(note ?? ""));
    return [
      h("h2", `${counted(changed.length, "file")} ${changed.length === 1 ? "differs" : "differ"}`),
      without.map(({ run }) => h("div.callout", `${run.name} has no code of its own: it runs the workers' trainer.`)),
      isPartial && h("div.callout.warn", "Not all of it is shown here. For the rest: ", h("code", `dalsegno diff ${from.run.id} ${to.run.id}`)),
      cards,
    ];
  }

  function view() {
    const entries = pair();
    if (!entries[1]) return h("div.card", empty("This needs two runs", "Select another in the list."));
    const menu = (label, { run }, choices) => {
      const onchange = (event) => (setParams({ [label.toLowerCase()]: event.target.value }), refresh(), draw());
      return h("label.inline", { key: label }, label, select({ value: run.id, onchange }, choices.map((one) => [one.run.id, one.run.name])));
    };
    const difference = known.get(keyOf(entries));
    const body = difference === undefined ? h("div.card", empty("Comparing…")) : !difference ? h("div.callout.bad", "The code of one of these is no longer in the store.") : [packages(difference, entries), files(difference, entries)];
    return [h("div.toolbar.sides", menu("From", entries[0], runs), menu("To", entries[1], runs.filter((one) => one !== entries[0]))), body];
  }

  return {
    async load(entries) {
      runs = entries;
      await fetchPair();
    },
    view,
  };
}
