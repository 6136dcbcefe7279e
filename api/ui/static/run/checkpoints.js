// The checkpoints that a run keeps, and what can be done with each.

import { actionButton, copyButton, dialog } from "../actions.js";
import { go } from "../address.js";
import { request, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, NONE, number, whole } from "../format.js";
import { icon } from "../icons.js";
import { isOwn, measuredOn } from "../scores.js";
import { empty, ENDED, stackedTable, when } from "../widgets.js";
import { askToEvaluate } from "./evaluate.js";

/** Of one checkpoint's evaluations, newest first. Only one that was made as the run's spec says gives its score. */
function scoreCell(evaluations, name) {
  const scored = evaluations.filter((one) => Object.hasOwn(one.scores, name));
  const own = scored.find(isOwn);
  const others = [...Map.groupBy(scored.filter((one) => !isOwn(one)), measuredOn)];
  const [newest] = evaluations;
  const news = newest?.state === "failed" ? "its latest evaluation failed" : evaluations.some((one) => !ENDED.includes(one.state)) && "being evaluated";
  return [
    own ? [h("strong", number(own.scores[name].value)), h("span.muted", ` on ${measuredOn(own)}`)] : NONE,
    others.map(([basis, [one]]) => h("small", `also ${number(one.scores[name].value)} on ${basis}`)),
    news && h("small", h("a.link", { href: `/ui/runs/${newest.run_id}/scores` }, news)),
  ];
}

function filesCell({ id, files }) {
  const link = ({ path, size }) =>
    h("li", h("a.link", { href: `/checkpoints/${id}/files/${path.split("/").map(encodeURIComponent).join("/")}`, download: true }, path), h("span.muted", ` ${bytes(size)}`));
  const size = bytes(files.reduce((sum, file) => sum + file.size, 0));
  return h("details", h("summary", `${size} in ${counted(files.length, "file")}`), h("ul.bare", files.map(link)));
}

export function checkpointsTab(context) {
  let checkpoints, evaluations;
  const send = (method, path) => request(method, `/checkpoints/${path}`).then(context.refresh);

  async function unpin({ id, step }) {
    try {
      await send("DELETE", `${id}/pin?keep=true`);
    } catch (error) {
      if (error.status !== 409) throw error;
      const why = h("p", `Only its pin keeps the checkpoint of step ${whole(step)}. Without it, the run's retention deletes it at once, and for good.`);
      dialog("Unpin and delete this checkpoint?", why, { confirm: "Unpin and delete", tone: "danger", act: () => send("DELETE", `${id}/pin`) });
    }
  }

  function remove({ id, step }) {
    const last = checkpoints.length === 1 && " It is the run's only one, so nothing of the model is left.";
    const what = h("p", `The checkpoint of step ${whole(step)} goes for good. Its scores and samples stay.`, last);
    dialog("Delete this checkpoint?", what, { confirm: "Delete the checkpoint", tone: "danger", act: () => send("DELETE", id) });
  }

  function row(checkpoint, score) {
    const { id, step, pinned, aliases } = checkpoint;
    const buttons = [
      h("a.button", { href: `/checkpoints/${id}/archive`, download: true, title: "One tar of all its files" }, icon("download"), "Download"),
      actionButton("Evaluate", () => askToEvaluate(context.run, [checkpoint]), { symbol: "gauge" }),
      actionButton("Fork", () => go(withQuery("/ui/submit", { fork: id })), { symbol: "fork" }),
      actionButton(pinned ? "Unpin" : "Pin", () => (pinned ? unpin(checkpoint) : send("PUT", `${id}/pin`)), { symbol: "pin", key: "pin" }),
      actionButton("Delete", () => remove(checkpoint), { symbol: "bin" }),
    ];
    const names = aliases.map((name) => h("a.tag", { href: withQuery("/ui/models", { name }) }, `@${name}`));
    return h(
      "tr",
      { key: id },
      h("td.num.strong", whole(step)),
      h("td", h("div.line", h("code", id), copyButton("Copy the id", id)), h("small.line.marks", when(checkpoint.created_at), pinned && h("span.tag", "pinned"), names)),
      h("td.wrap.grow.measure", scoreCell(evaluations.filter((one) => one.checkpoint_id === id), score)),
      h("td", filesCell(checkpoint)),
      h("td", h("div.line.buttons", buttons)),
    );
  }

  return {
    async load() {
      const { page, run } = context;
      [checkpoints, evaluations] = await Promise.all([page.all(`/runs/${run.id}/checkpoints`), page.all("/evaluations", { run_id: run.id })]);
    },
    view() {
      const { primary, method } = context.run;
      const advice = method === "script" ? "A script saves one by writing to the folder of dalsegno.job.checkpoint." : "The spec's checkpoint section says when they are saved. Pausing a run also saves one.";
      if (!checkpoints.length) return h("div.card", empty("No checkpoint", advice));
      // A script need not declare its scores, and then its primary one is never measured.
      const measured = evaluations.flatMap((one) => Object.keys(one.scores));
      const score = measured.includes(primary) ? primary : measured[0];
      const rows = checkpoints.toReversed().map((checkpoint) => row(checkpoint, score));
      return h("div.card.flush.checkpoints", stackedTable(["Step#", "Checkpoint", score ?? "Score", "Files", ""], rows));
    },
  };
}
