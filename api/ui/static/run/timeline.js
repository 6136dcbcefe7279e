// A run's attempts along its life, and each thing that happened to it.

import { h } from "../dom.js";
import { duration, moment, NONE, secondsBetween, whole } from "../format.js";
import { badge, card, shape, stackedTable, wasPaused } from "../widgets.js";

export function timelineTab(context) {
  const events = [];

  function attemptRow(attempt, index) {
    const { run } = context;
    const before = run.attempts[index - 1];
    const idle = Math.max(secondsBetween(before?.ended_at ?? run.created_at, attempt.started_at), 0);
    const seconds = secondsBetween(attempt.started_at, attempt.ended_at);
    const share = (part) => `${Math.min((100 * part) / secondsBetween(run.created_at, run.ended_at), 100)}%`;
    const bar = h("i", { style: { "margin-left": share(secondsBetween(run.created_at, attempt.started_at)), width: share(seconds) } });
    return h(
      "tr",
      h("td.num", attempt.number),
      h("td", before ? (wasPaused(before) ? "resume" : "restart") : "start", idle >= 1 && h("small", `after ${duration(Math.round(idle))} with no device`)),
      h("td.bar-column", h("div.meter", bar)),
      h("td.num", duration(seconds)),
      h("td", attempt.first_step == null ? NONE : `${whole(attempt.first_step)} to ${whole(attempt.last_step ?? attempt.first_step)}`),
      h("td", { title: attempt.nodes.join(", ") }, shape({ ...attempt, nodes: attempt.nodes.length }), h("small", [attempt.gpu_model, attempt.nodes.join(", ")].filter(Boolean).join(" · "))),
      h("td.wrap", attempt.ended_at ? attempt.end_reason : "under way"),
    );
  }

  function eventRow({ id, time, kind, message }) {
    const since = duration(Math.round(secondsBetween(context.run.created_at, time)));
    return h("tr", { key: id }, h("td.muted", moment(time)), h("td.num.muted", `+${since}`), h("td", badge(kind)), h("td.wrap.grow", message !== kind && message));
  }

  return {
    async load() {
      for (const event of await context.page.all(`/runs/${context.run.id}/events`, { cursor: events.at(-1)?.id })) events.push(event);
    },
    view() {
      const { attempts } = context.run;
      return [
        attempts.length > 0 && card("Attempts", stackedTable(["Attempt#", "", "When", "Ran for#", "Steps", "On", "Outcome"], attempts.map(attemptRow))),
        card("Events", h("div.events", stackedTable(["Time", "Since submission#", "What", ""], events.toReversed().map(eventRow)))),
      ];
    },
  };
}
