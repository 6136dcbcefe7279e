// The dialog that asks for an evaluation of one of a run's checkpoints.

import { dialog, labelled } from "../actions.js";
import { go } from "../address.js";
import { request, viewer } from "../api.js";
import { h } from "../dom.js";
import { counted, whole, words } from "../format.js";
import { gateField } from "../gate.js";
import { select } from "../widgets.js";

/** A script is scored by a file of its code, and a method's outputs by any scorers. */
function scoringField({ method, spec: { evaluation } }) {
  const refusal = !viewer.run_code && "Choosing code needs a token that was made with --run-code.";
  if (method === "script") {
    const input = h("input", { name: "entry", placeholder: evaluation.entry ?? "eval.py", required: !evaluation.entry, disabled: Boolean(refusal) });
    return labelled("Scoring file", input, refusal || "In the run's code. It calls dalsegno.job.score.");
  }
  const input = h("input", { name: "scorers", placeholder: evaluation.scorers?.join(", "), disabled: Boolean(refusal) });
  return labelled("Scorers", input, refusal || "Optional: package.module:function in the run's code, with commas between them.");
}

export async function askToEvaluate(run, checkpoints) {
  if (!checkpoints.length) return dialog("Nothing to evaluate yet", h("p", "This run has no stored checkpoint."));
  const { evaluation, emas } = run.spec;
  const { scores } = await request("GET", `/runs/${run.id}/method`);
  const own = evaluation.gate.length ? ` With no rule and no baseline, the run's own gate of ${counted(evaluation.gate.length, "rule")} applies.` : "";
  const gate = gateField(scores, `Optional. “Worse” and “better” are than the baseline, which by itself asks for no regression.${own}`);
  const fields = [
    labelled("Checkpoint", select({ name: "checkpoint" }, checkpoints.toReversed().map(({ id, step }) => [id, `step ${whole(step)}`]))),
    emas?.length > 0 && labelled("Weights", select({ name: "weights", value: evaluation.weights }, ["raw", ...emas.map((ema) => ema.name)])),
    labelled("Baseline", h("input", { name: "baseline", placeholder: "@production, or RUN:best" }), "Optional: a checkpoint to compare with."),
    labelled("Data", h("input", { name: "data" }), "Optional: a path or URI, in place of the run's own."),
    scoringField(run),
    gate.element,
  ];
  async function act(values) {
    const { scorers, ...given } = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));
    await request("POST", "/evaluations", { body: { ...given, scorers: scorers && words(scorers), ...gate.read() } });
    go(`/ui/runs/${run.id}/scores`);
  }
  dialog("Evaluate a checkpoint", fields, { confirm: "Evaluate", act });
}
