// Where a run's time goes: over its life, within a step, and in traces taken on request.

import { actionButton } from "../actions.js";
import { request } from "../api.js";
import { h } from "../dom.js";
import { bytes, counted, duration, percent, whole } from "../format.js";
import { icon } from "../icons.js";
import { card, colour, shares, stateBadge, table, when } from "../widgets.js";

const RECENT_STEPS = 100;
const PROFILED_STEPS = 5;
const LIFE = [
  ["training", colour(2), "steps that were kept"],
  ["starting", colour(4), "loading, and preparing data"],
  ["checkpointing", colour(0), "blocked on a save or the last upload"],
  ["redone", colour(7), "steps that a fault undid"],
  ["queued", colour(1), "waiting for devices"],
  ["paused", colour(9), "holding nothing"],
];
const STEP = [
  ["compute", colour(2), "forward, backward and update"],
  ["data", colour(1), "waiting for the next batch"],
  ["communication", colour(0), "exchanging with, and waiting for, other ranks"],
];

export function performanceTab(context) {
  let means, profiles;

  async function load() {
    const { page, run } = context;
    if (run.method === "script") return;
    const names = STEP.map(([name]) => `time/${name}`).join(",");
    const from = Math.max(run.step - RECENT_STEPS * (run.spec.train?.log_every ?? 1) + 1, 0);
    [means, profiles] = await Promise.all([page.get(`/runs/${run.id}/metrics`, { names, from_step: from, max_points: 1 }), page.all(`/runs/${run.id}/profiles`)]);
  }

  function goodput({ goodput: times }) {
    const lead = h("p", h("span.figure", percent(times.ratio)), " of the time that it held devices went into training.");
    return card("Goodput", lead, shares(LIFE.map(([label, color, note]) => ({ label, color, note, seconds: times[label] }))));
  }

  function stepTime({ slowest }) {
    const parts = STEP.map(([label, color, note]) => ({ label, color, note, seconds: means.series[`time/${label}`].values[0] })).filter((part) => Number.isFinite(part.seconds));
    if (!parts.length) return card("Where a step's time goes", h("p.muted", "This appears with the first steps."));
    const total = parts.reduce((sum, part) => sum + part.seconds, 0);
    const straggler = slowest?.seconds > 0 && h("div.callout", h("strong", `Rank ${slowest.rank} on ${slowest.node} is the slowest`), `, ${duration(slowest.seconds)} a step behind the median rank.`);
    return card("Where a step's time goes", h("p", h("span.figure", duration(total)), ` a step, over the last ${RECENT_STEPS} that were logged.`), shares(parts), straggler);
  }

  function scriptPace({ step, forked_from: fork, goodput: { training } }) {
    const steps = step - (fork?.step ?? 0);
    const pace = steps > 0 && training > 0 && h("p", h("span.figure", duration(training / steps)), ` a step, on average over its ${counted(steps, "step")}.`);
    return card("A step's time", pace, h("p.muted", "A script runs its own loop, so only it can say where a step's time goes. Log its timings with dalsegno.job.log, or use torch.profiler in it."));
  }

  function profileRow(profile) {
    const file = ({ name, size, url }) => h("a.button", { href: url, download: name }, icon("download"), name, h("span.muted", bytes(size)));
    const steps = profile.first_step == null ? counted(profile.steps, "step") : `${whole(profile.first_step)} to ${whole(profile.last_step)}`;
    return h("tr", { key: profile.id }, h("td", steps), h("td", stateBadge(profile)), h("td", when(profile.created_at)), h("td.grow", h("div.toolbar", profile.files.map(file), profile.reason)));
  }

  function view() {
    const { run } = context;
    if (run.method === "script") return h("div.grid.wide", goodput(run), scriptPace(run));
    const take = () => request("POST", `/runs/${run.id}/profiles`, { body: { steps: PROFILED_STEPS } }).then(context.refresh);
    const button = actionButton(`Profile ${PROFILED_STEPS} steps`, take, { disabled: run.state !== "running" });
    const advice = h("p.muted", "A profile traces every rank of a running run, without restarting it. Open a trace in Perfetto.");
    return [h("div.grid.wide", goodput(run), stepTime(run)), card(["Profiles", button], profiles.length ? table(["Steps", "State", "Asked", "Files"], profiles.map(profileRow)) : advice)];
  }

  return { load, view };
}
