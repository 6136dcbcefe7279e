// One alias: what it names, its candidates, its verdicts, its history and its lineage.

import { actionButton, copyButton } from "../actions.js";
import { param } from "../address.js";
import { h } from "../dom.js";
import { counted, whole } from "../format.js";
import { unlessGone } from "../gone.js";
import { card, empty, stackedTable, when } from "../widgets.js";
import { askForCandidate, askToGoBack, askToLimit, askToPromote, askToRemove, askToSet, fetchModel } from "./moves.js";
import { grounds, LIMITS, primaryScore, verdict, versionLink } from "./versions.js";

const section = (title, ...content) => h("section.card.flush.titled", { key: title, "aria-label": title }, h("header", h("h2", title)), content);
const mover = ({ limit }) => (limit === "admins" ? "admin" : "member");

export function openModel(page, name) {
  const refresh = page.poll(async () => {
    const model = await fetchModel(name, (path) => page.get(path));
    const candidates = [...(await asked(page, model)), ...model.candidates];
    const body = model.version && [evaluations(model), h("div.abreast", card("Lineage", lineage(model)), card("Provenance", provenance(model)))];
    page.show(`@${name}`, header(model, refresh), present(model), candidates.length > 0 && candidateTable(model, candidates), model.moves.length > 0 && history(model), body);
  }, 3);
}

/** The evaluation that the URL names, if the alias does not list it: the alias has since moved. */
async function asked(page, { version, candidates }) {
  const id = param("evaluation");
  if (!id || candidates.some(({ evaluation }) => evaluation.id === id)) return [];
  const evaluation = await unlessGone(page.get(`/evaluations/${encodeURIComponent(id)}`));
  if (!evaluation || evaluation.checkpoint_id === version?.checkpoint_id) return [];
  const { checkpoint_id, run_id, step } = evaluation;
  const run = run_id && (await page.get(`/runs/${run_id}`));
  return [{ evaluation, version: { checkpoint_id, run_id, step, run_name: run?.name, origin: run ? null : checkpoint_id, status: "committed" } }];
}

function header(model, refresh) {
  const { name, limit, version, last_move: move } = model;
  const facts = h("div.facts", h("a.link", { href: "/ui/models" }, "All models"), move && h("span", version ? "moved " : "removed ", when(move.time), ` by ${move.by}`), limit && h("span.tag", LIMITS[limit]));
  const controls = h(
    "div.toolbar",
    actionButton("Evaluate a candidate", () => askForCandidate(model), { symbol: "gauge", tone: "primary" }),
    limit !== "gate" && actionButton("Set without a gate", () => askToSet(model), { role: mover(model) }),
    actionButton("Limit", () => askToLimit(model, refresh), { role: "admin" }),
    version && actionButton("Remove", () => askToRemove(model), { symbol: "bin", role: limit ? "admin" : "member" }),
  );
  return h("div.heading", h("div.identity", h("div.line", h("h1", `@${name}`), copyButton("Copy the alias", `@${name}`)), facts), controls);
}

function present({ name, version, last_move: move }) {
  if (!version) return h("div.card", empty(`@${name} names no checkpoint`, "Promote a candidate that has passed a gate."));
  const row = h("tr", h("td", versionLink(version)), h("td.wrap", primaryScore(move?.evaluation)), h("td.wrap.grow", move && grounds(move)));
  return [
    version.status !== "committed" && h("div.callout.bad", `Its checkpoint is ${version.status}, so whatever loads @${name} fails. Move it to another.`),
    section("Present version", stackedTable(["Checkpoint", "Score at its promotion", "Verdict"], [row])),
  ];
}

function candidateTable(model, candidates) {
  function row(candidate) {
    const { version, evaluation } = candidate;
    const isStale = model.version && evaluation.baseline_id !== model.version.checkpoint_id;
    const action = isStale
      ? h("span.muted", `It was not compared with what @${model.name} names now. Evaluate it again.`)
      : actionButton("Promote", () => askToPromote(model, candidate), { symbol: "promote", role: mover(model), disabled: evaluation.verdict !== "passed" || version.status !== "committed" });
    return h("tr", { key: evaluation.id }, h("td", versionLink(version)), h("td.wrap", primaryScore(evaluation)), h("td.wrap.grow", verdict(evaluation)), h("td", when(evaluation.created_at)), h("td", { class: isStale && "wrap" }, action));
  }
  return section("Candidates", stackedTable(["Checkpoint", "Score", "Verdict", "Asked", ""], candidates.map(row)));
}

function evaluations(model) {
  const row = (one) => h("tr", { key: one.id }, h("td", one.run_id ? h("a.link", { href: `/ui/runs/${one.run_id}/scores` }, h("code", one.id)) : h("code", one.id)), h("td.wrap", primaryScore(one)), h("td.wrap.grow", verdict(one)), h("td", when(one.created_at)));
  return section("Newest evaluations of this version", model.evaluations.length ? stackedTable(["Evaluation", "Score", "Verdict", "Asked"], model.evaluations.map(row)) : h("p.muted", "It has not been evaluated."));
}

function history(model) {
  const { moves, move_count: count, limit, name } = model;
  function row(move, index) {
    const { version } = move;
    const canReturn = limit !== "gate" && version?.status === "committed" && version.checkpoint_id !== model.version?.checkpoint_id;
    const back = canReturn && actionButton("Go back to this", () => askToGoBack(model, version), { role: mover(model) });
    const cells = [h("td", version ? versionLink(version) : h("span.muted", "removed")), h("td.wrap", primaryScore(move.evaluation)), h("td.wrap.grow", grounds(move)), h("td", when(move.time), h("small", move.by)), h("td", back)];
    return h("tr", { key: count - index }, h("td.num.muted", whole(count - index)), cells);
  }
  const more = count > moves.length && h("p.muted", `These are the last of ${counted(count, "move")}. For all of them: `, h("code", `dalsegno alias ${name}`));
  return section("History", stackedTable(["Move#", "Checkpoint", "Score", "Verdict", "When", ""], moves.map(row)), more);
}

function lineage({ generations }) {
  function generation({ version, data, code, started_by: how, start }) {
    const origin = { fork_from: "forked from", init_from: "started from the weights of" }[how] ?? (version.run_id && "trained from scratch");
    const ownCode = code && h("small", "with ", h("a.link", { href: `/ui/runs/${version.run_id}/code` }, `code ${code.slice(7, 19)}`));
    return [h("li", versionLink(version), data.length > 0 && h("small", `on ${data.join(", ")}`), ownCode, origin && h("small", origin, how && ":")), start && h("li", h("code", start))];
  }
  return h("ol.generations", generations.map(generation));
}

function provenance({ lineage: recorded }) {
  if (!recorded) return h("p.muted", "This checkpoint records none.");
  const digests = Object.entries({ data: recorded.data_fingerprint, ...recorded.digests }).map(([name, digest]) => [`digest of ${name}`, digest.replace("sha256:", "").slice(0, 12)]);
  const list = (entries) => h("dl.packages", entries.map(([name, value]) => h("div", h("dt", name), h("dd", value))));
  const versions = Object.entries(recorded.versions);
  return [list(digests), versions.length > 0 && h("details", h("summary", counted(versions.length, "package")), list(versions))];
}
