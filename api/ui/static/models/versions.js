// A checkpoint that an alias names, and an evaluation of one, in a table's cell.

import { h } from "../dom.js";
import { NONE, number, whole } from "../format.js";
import { checkLine, measuredOn, verdictBadge } from "../scores.js";
import { badge, failure } from "../widgets.js";

export const LIMITS = { admins: "only admins move it", gate: "only a pass moves it" };
export const versionText = ({ run_name: run, origin, step, checkpoint_id: id }) => (run ? `${run}, step ${whole(step)}` : (origin ?? id));

export function versionLink(version) {
  const { checkpoint_id: id, run_id: runId, status, method } = version;
  const name = runId ? h("a.name", { href: `/ui/runs/${runId}/checkpoints` }, versionText(version)) : h("span.name", version.origin ?? "Its run was deleted");
  return h("div.version", h("div.line", name, status !== "committed" && badge(status, status === "deleted" ? status : "failed")), h("small", h("code", id), method && ` · ${method}`, version.origin && " · registered"));
}

export function primaryScore(evaluation) {
  const score = evaluation?.scores[evaluation.primary];
  if (!score) return h("span.muted", NONE);
  return h("div", h("span.strong", number(score.value)), h("span.muted", ` ${evaluation.primary}`), h("small", measuredOn(evaluation)));
}

export function verdict(evaluation) {
  const { state, reason, checks, warnings, baseline_id: baseline } = evaluation;
  const details = state === "failed" ? failure(evaluation) : state === "succeeded" ? checks.map(checkLine) : h("span.muted", reason);
  const against = baseline && h("span.muted", "against ", h("code", baseline));
  return h("div.grounds", h("div.line", verdictBadge(evaluation), against), details, warnings.map((warning) => h("div.callout.warn", warning)));
}

/** What allowed a move. Only a pass is ever recorded with one. */
export function grounds(move, show = verdict) {
  if (move.evaluation) return show(move.evaluation);
  return move.version && h("span.muted", move.evaluation_id ? `passed in ${move.evaluation_id}, since deleted` : "set without a gate");
}
