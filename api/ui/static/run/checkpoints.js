// The checkpoints that a run keeps, and what can be done with each.

import { actionButton, copyButton, dialog, labelled } from "../actions.js";
import { go } from "../address.js";
import { request, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, NONE, number, whole } from "../format.js";
import { empty, select, stateBadge, table, when } from "../widgets.js";

export function askToEvaluate(run, checkpoints) {
  if (!checkpoints.length) return dialog("Nothing to evaluate yet", h("p", "This run has no stored checkpoint."));
  const { evaluation, emas } = run.spec;
  const fields = [
    labelled("Checkpoint", select({ name: "checkpoint" }, checkpoints.toReversed().map(({ id, step }) => [id, `step ${whole(step)}`]))),
    emas && labelled("Weights", select({ name: "weights", value: evaluation.weights }, ["raw", ...emas.map((ema) => ema.name)])),
    labelled("Baseline", h("input", { name: "baseline", placeholder: "@production, or RUN:best" }), "Optional: a checkpoint to compare with."),
    labelled("Data", h("input", { name: "data" }), "Optional: a path or s3:// URI, in place of the run's own."),
  ];
  async function act(values) {
    const body = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
    await request("POST", "/evaluations", { body });
    go(`/ui/runs/${run.id}/scores`);
  }
  dialog("Evaluate a checkpoint", fields, { confirm: "Evaluate", act });
}

export function checkpointsTab(context) {
  let checkpoints, evaluations;

  function score(checkpoint) {
    const evaluation = evaluations.find((one) => one.checkpoint_id === checkpoint.id);
    if (!evaluation) return NONE;
    return evaluation.state === "succeeded" ? number(evaluation.scores[evaluation.primary]?.value) : stateBadge(evaluation);
  }

  function row(checkpoint) {
    const { id, step, files, pinned, aliases } = checkpoint;
    const link = ({ path, size }) =>
      h("li", h("a.link", { href: `/checkpoints/${id}/files/${path.split("/").map(encodeURIComponent).join("/")}`, download: true }, path), h("span.muted", ` ${bytes(size)}`));
    const size = bytes(files.reduce((sum, file) => sum + file.size, 0));
    const buttons = [
      actionButton("Evaluate", () => askToEvaluate(context.run, [checkpoint]), { symbol: "gauge" }),
      actionButton("Fork", () => go(withQuery("/ui/submit", { fork: id })), { symbol: "fork" }),
      actionButton(pinned ? "Unpin" : "Pin", () => request(pinned ? "DELETE" : "PUT", `/checkpoints/${id}/pin`).then(context.refresh), { symbol: "pin" }),
    ];
    return h(
      "tr",
      { key: id },
      h("td.num.strong", whole(step)),
      h("td", h("div.line", h("code", id), copyButton("Copy the id", id), pinned && h("span.tag", "pinned"), aliases.map((alias) => h("span.tag", `@${alias}`)))),
      h("td.num", score(checkpoint)),
      h("td", h("details", h("summary", `${size} in ${counted(files.length, "file")}`), h("ul.bare", files.map(link)))),
      h("td", when(checkpoint.created_at)),
      h("td", h("div.line.end", buttons)),
    );
  }

  return {
    async load() {
      const { page, run } = context;
      [checkpoints, evaluations] = await Promise.all([page.all(`/runs/${run.id}/checkpoints`), page.all("/evaluations", { run_id: run.id })]);
    },
    view() {
      const headings = ["Step#", "Checkpoint", `${context.run.primary}#`, "Files", "Saved", ""];
      const none = () => empty("No checkpoint yet", "The spec's checkpoint section says when they are saved. Pausing a run also saves one.");
      return h("div.card.flush", checkpoints.length ? table(headings, checkpoints.toReversed().map(row)) : none());
    },
  };
}
