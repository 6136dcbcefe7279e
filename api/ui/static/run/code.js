// A run's own code, and the packages that it runs with.

import { copyButton } from "../actions.js";
import { param, setParams } from "../address.js";
import { source } from "../code/source.js";
import { foldersOf, tree } from "../code/tree.js";
import { element, h } from "../dom.js";
import { byName, bytes, counted, whole } from "../format.js";
import { unlessGone } from "../gone.js";
import { icon } from "../icons.js";
import { badge, card, empty, searchBox, select, when } from "../widgets.js";

/** The file that a reader would open first. */
function entryOf(spec, paths, isEvaluation) {
  const named = isEvaluation ? (spec.evaluation.entry ?? spec.evaluation.scorers?.[0] ?? "") : (spec.script?.entry ?? spec.method);
  const stem = named.split(":")[0].replaceAll(".", "/");
  const likely = [named, ...["", "src/"].flatMap((root) => [`${root}${stem}.py`, `${root}${stem}/__init__.py`]), `training/methods/${stem}/method.py`, "README.md"];
  return likely.find((path) => paths.includes(path)) ?? paths[0];
}

export function codeTab(context) {
  const { page } = context;
  const open = new Set();
  let code, listed, file, newest;
  let query = "";

  const isEvaluation = () => Boolean(context.run.spec.evaluation.code) && (param("of") === "evaluation" || !context.run.spec.code);
  const digestOf = () => (isEvaluation() ? context.run.spec.evaluation : context.run.spec).code;
  const chosen = () => param("file") || entryOf(context.run.spec, listed.items.map(({ path }) => path), isEvaluation());

  function change(changes) {
    setParams(changes);
    context.refresh();
  }

  /** An archive never changes, so each part of it is fetched once. */
  async function loadCode(digest) {
    const path = `/code/${digest}`;
    if (listed?.digest !== digest) {
      const [about, files] = await Promise.all([unlessGone(page.get(path)), unlessGone(page.get(`${path}/files`))]);
      [code, listed, file] = [about, { ...files, digest }, null];
    } else if (code?.packages === null) code = await page.get(path);
    const wanted = listed.items && chosen();
    if (!wanted || file?.path === wanted) return;
    const isThere = listed.items.some((one) => one.path === wanted);
    const reply = isThere ? await unlessGone(page.get(`${path}/text`, { path: wanted })) : null;
    file = { ...reply, path: wanted, isGone: !reply, view: reply?.text && element("div", source(wanted, reply.text)) };
    for (const folder of foldersOf(wanted)) open.add(folder);
  }

  function summary() {
    const { spec, id } = context.run;
    const choice = { "aria-label": "Which code", value: param("of"), onchange: (event) => change({ of: event.target.value, file: null }) };
    return h(
      "div.toolbar",
      spec.code && spec.evaluation.code && spec.evaluation.code !== spec.code ? select(choice, [["", "Code of the training"], ["evaluation", "Code of the evaluation"]]) : isEvaluation() && h("strong", "Code of the evaluation"),
      h(
        "div.facts",
        h("span.line", h("code", { title: code.digest }, code.digest.slice(0, 19)), copyButton("Copy the digest", code.digest)),
        code.commit ? h("span.line", "commit", h("code", { title: code.commit }, code.commit.slice(0, 9)), copyButton("Copy the commit", code.commit), code.dirty && badge("with uncommitted changes", "paused")) : h("span", "no commit recorded"),
        h("span", `${counted(listed.items.length, "file")}, first uploaded `, when(code.created_at), ` by ${code.owner}`),
      ),
      h("span.spacer"),
      h("a.button", { href: `/code/${code.digest}/archive`, download: `${id}-code.tar` }, icon("download"), `Download, ${bytes(code.size)}`),
    );
  }

  function viewer() {
    if (!file) return h("div.card", empty("This code has no files"));
    const body = file.isGone ? empty("This code has no such file") : file.text === null ? empty("This file is binary", "The download has it.") : file.view || empty("This file is empty");
    const header = h("header", h("h2", { title: file.path }, file.path), !file.isGone && h("span.muted", bytes(file.size)), file.text && !file.is_cut && copyButton("Copy the file", file.text));
    return h("section.card.flush.viewer", header, file.is_cut && h("p.callout.warn", "This is only the start of the file. The download has all of it."), body);
  }

  function browser() {
    const flip = (folder) => (open[open.has(folder) ? "delete" : "add"](folder), context.draw());
    const text = query.trim().toLowerCase();
    const found = listed.items.filter(({ path }) => path.toLowerCase().includes(text));
    const files = tree(found, { chosen: file?.path, open, flip, choose: (path) => change({ file: path }), isFlat: Boolean(text) });
    return h("div.browser", h("div.card.files", searchBox("Filter files", query, (typed) => ((query = typed), context.draw())), files), viewer());
  }

  function packages() {
    const list = (pairs) => h("dl.packages", pairs.toSorted(([a], [b]) => byName(a, b)).map(([name, version]) => h("div", h("dt", name), h("dd", version))));
    const pins = code?.packages?.map((pin) => pin.match(/^(.*?)(?:(?:==| @ )(.*))?$/s).slice(1));
    const required = !pins ? h("p.muted", "No worker has resolved its requirements yet.") : pins.length ? list(pins) : h("p.muted", "It requires none, and uses the worker's.");
    const { lineage, step } = newest ?? {};
    const trainer = lineage?.digests.trainer;
    const installed = lineage ? list([...Object.entries(lineage.versions), ...(trainer ? [["the trainer's source", trainer.slice(0, 12)]] : [])]) : h("p.muted", newest ? "Its newest checkpoint records none." : "They are recorded with the first checkpoint.");
    return h("div.abreast", code?.digest && card("Packages that the code requires", required), card(lineage ? `Versions that wrote the checkpoint of step ${whole(step)}` : "Versions that were installed", installed));
  }

  return {
    async load() {
      const digest = digestOf();
      const [checkpoints] = await Promise.all([page.all(`/runs/${context.run.id}/checkpoints`), digest && loadCode(digest)]);
      newest = checkpoints.at(-1);
    },
    view() {
      if (!listed) return [h("div.card", empty("This run has no code of its own", `It runs the workers' trainer for ${context.run.method}. A spec names its own with code: FOLDER.`)), packages()];
      if (!listed.items) return [h("div.callout.bad", `The archive ${listed.digest} is no longer in the store.`), packages()];
      return [summary(), browser(), packages()];
    },
  };
}
