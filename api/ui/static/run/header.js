// What a run is, how it is doing and what can be done to it.

import { actionButton, copyButton, dialog, labelled } from "../actions.js";
import { go } from "../address.js";
import { request, withQuery } from "../api.js";
import { h } from "../dom.js";
import { compact, counted, duration, NONE, number, percent, whole, words } from "../format.js";
import { ACTIVE, ENDED, failure, progress, shape, stat, stateBadge, stepOf, tagLinks, when } from "../widgets.js";
import { askToEvaluate } from "./checkpoints.js";

export function header(context) {
  const { run } = context;
  const title = h("div.identity", h("div.line", h("h1", run.name), stateBadge(run)), facts(run));
  return [h("div.heading", title, controls(context)), notices(run), run.notes && h("p.notes", run.notes), figures(run)];
}

function facts(run) {
  const fork = run.forked_from;
  return h(
    "div.facts",
    h("span.line", h("code", run.id), copyButton("Copy the id", run.id)),
    h("span", run.spec.code ? `${run.method}, code ${run.spec.code.slice(7, 19)}` : `${run.method} ${run.spec.preset}`),
    h("a", { href: withQuery("/ui", { project: run.project }) }, run.project),
    h("span", when(run.created_at), ` by ${run.owner}`),
    fork && h("span", "forked from ", fork.run_id ? h("a.link", { href: `/ui/runs/${fork.run_id}` }, fork.run_id) : fork.checkpoint_id, ` at step ${whole(fork.step)}`),
    run.tags.length > 0 && h("span.line", tagLinks(run)),
  );
}

function notices(run) {
  const lead = { queued: "Waiting", starting: "Starting", paused: "Paused", cancelled: "Cancelled" }[run.state];
  return [
    run.state === "failed" && failure(run, h("a.link", { href: `/ui/runs/${run.id}/logs` }, "Read the logs")),
    run.reason && (lead || run.requested) && h("div.callout", { class: run.state === "queued" && "warn" }, lead && h("strong", `${lead}: `), run.reason),
  ];
}

function figures(run) {
  const { latest, goodput } = run;
  const restarts = run.attempts.length - 1;
  const pace = latest["speed/steps_per_second"];
  const last = run.attempts.at(-1);
  const held = last ? { ...last, nodes: last.nodes.length } : run.spec.resources;
  return h(
    "dl.stats.card",
    stat("Step", stepOf(run), progress(run)),
    run.eta_seconds != null ? stat("Time left", duration(run.eta_seconds), `after ${duration(goodput.total)}`) : stat("Time", duration(goodput.total)),
    stat("Loss", number(latest["train/loss"]), "val/loss" in latest && `validation ${number(latest["val/loss"])}`),
    stat(run.primary, number(run.scores[run.primary]), run.primary in run.scores ? "primary score" : "not evaluated yet"),
    stat("Step time", pace > 0 ? duration(1 / pace) : NONE, `on ${shape(held)}`),
    stat("Goodput", goodput.training > 0 ? percent(goodput.ratio) : NONE, restarts > 0 && counted(restarts, "restart")),
    stat("Parameters", run.parameters ? compact(run.parameters) : NONE, (run.trainable_parameters ?? Infinity) < run.parameters && `${compact(run.trainable_parameters)} trained`),
  );
}

function controls(context) {
  const { run, refresh } = context;
  const path = `/runs/${run.id}`;
  const send = (verb) => request("POST", `${path}/${verb}`).then(refresh);
  const isLive = run.state === "queued" || ACTIVE.includes(run.state);
  const hasEnded = ENDED.includes(run.state);
  const checkpoints = () => request("GET", `${path}/checkpoints?limit=10000`).then((reply) => reply.items);

  const cancel = () =>
    dialog("Cancel this run?", h("p", "It stops without saving. You can resume it from its last checkpoint."), { confirm: "Cancel the run", tone: "danger", act: () => send("cancel") });
  const remove = () =>
    dialog("Delete this run?", h("p", `${run.name} goes for good, with its metrics, samples and checkpoints.`), {
      confirm: "Delete the run",
      tone: "danger",
      act: () => request("DELETE", path).then(() => go("/ui")),
    });

  return h(
    "div.toolbar",
    isLive && !run.requested && actionButton("Pause", () => send("pause"), { symbol: "pause" }),
    (run.requested === "pause" || (!isLive && run.state !== "succeeded")) && actionButton("Resume", () => send("resume"), { symbol: "play" }),
    !hasEnded && actionButton("Cancel", cancel, { symbol: "stop", disabled: run.requested === "cancel" }),
    actionButton("Evaluate", async () => askToEvaluate(run, await checkpoints()), { symbol: "gauge" }),
    actionButton("Fork", () => go(withQuery("/ui/submit", { fork: `${run.id}:latest` })), { symbol: "fork", disabled: run.step === 0 }),
    actionButton("Edit", () => edit(context), { symbol: "edit" }),
    hasEnded && actionButton("Delete", remove, { symbol: "bin" }),
  );
}

function edit({ run, refresh }) {
  const line = (name, value, required) => h("input", { name, value, required });
  const tags = run.tags.join(", ");
  const fields = [
    labelled("Name", line("name", run.name, true)),
    labelled("Project", line("project", run.project, true)),
    labelled("Tags", line("tags", tags), "With commas between them."),
    labelled("Notes", h("textarea", { name: "notes", rows: 6, value: run.notes })),
  ];
  const act = (values) => request("PATCH", `/runs/${run.id}`, { body: { ...values, tags: values.tags === tags ? run.tags : words(values.tags) } }).then(refresh);
  dialog("Edit this run", fields, { confirm: "Save", act });
}
