// The dialog that asks for an evaluation of one of a run's checkpoints.

import { dialog, labelled } from "../actions.js";
import { go } from "../address.js";
import { request, viewer } from "../api.js";
import { element, h } from "../dom.js";
import { counted, whole, words } from "../format.js";
import { gateField } from "../gate.js";
import { select } from "../widgets.js";

/** A script is scored by a file of its code. A method's outputs are, by built-in scorers and by the user's functions. */
function scoringFields({ method, spec: { evaluation } }, schema) {
  const refusal = !viewer.run_code && "Choosing code needs a token that was made with --run-code.";
  const disabled = Boolean(refusal);
  if (method === "script") {
    const input = h("input", { name: "entry", placeholder: evaluation.entry ?? "eval.py", required: !evaluation.entry, disabled });
    return labelled("Scoring file", input, refusal || "In the run's code. It calls dalsegno.job.score.");
  }
  const encoder = element("input", { name: "encoder", placeholder: "ORG/NAME", required: true, disabled: true });
  const kinds = select({ name: "score", onchange: (event) => (encoder.disabled = !event.target.value) }, [["", "none"], ...(schema.$defs?.Scorer?.properties.score.enum ?? [])]);
  return [
    h("div.halves", labelled("Built-in scorer", kinds), labelled("Its encoder", encoder)),
    labelled("Your scorers", h("input", { name: "functions", placeholder: "package.module:function", disabled }), refusal || "Optional: functions in the run's code, with commas between them. The spec's own scorers stay."),
  ];
}

export async function askToEvaluate(run, checkpoints) {
  if (!checkpoints.length) return dialog("Nothing to evaluate yet", h("p", "This run has no stored checkpoint."));
  const { evaluation, emas } = run.spec;
  const { scores, schema } = await request("GET", `/runs/${run.id}/method`);
  const own = evaluation.gate.length ? ` With no rule and no baseline, the run's own gate of ${counted(evaluation.gate.length, "rule")} applies.` : "";
  const gate = gateField(scores, `Optional. “Worse” and “better” are than the baseline, which by itself asks for no regression.${own}`);
  const fields = [
    labelled("Checkpoint", select({ name: "checkpoint" }, checkpoints.toReversed().map(({ id, step }) => [id, `step ${whole(step)}`]))),
    emas?.length > 0 && labelled("Weights", select({ name: "weights", value: evaluation.weights }, ["raw", ...emas.map((ema) => ema.name)])),
    labelled("Baseline", h("input", { name: "baseline", placeholder: "@production, or RUN:best" }), "Optional: a checkpoint to compare with."),
    labelled("Data", h("input", { name: "data" }), "Optional: a path or URI, in place of the run's own."),
    scoringFields(run, schema),
    gate.element,
  ];
  async function act(values) {
    const { score, encoder, functions = "", ...given } = Object.fromEntries(Object.entries(values).map(([name, value]) => [name, value.trim()]).filter(([, value]) => value));
    const added = [...(score ? [{ score, encoder }] : []), ...words(functions)];
    const scorers = added.length ? [...new Set([...(evaluation.scorers ?? []), ...added])] : undefined;
    await request("POST", "/evaluations", { body: { ...given, scorers, ...gate.read() } });
    go(`/ui/runs/${run.id}/scores`);
  }
  dialog("Evaluate a checkpoint", fields, { confirm: "Evaluate", act });
}
