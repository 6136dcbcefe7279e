// A run's charts, with marks for what happened along the way.

import { Board } from "../charts/board.js";
import { colour, wasPaused } from "../widgets.js";

export function chartsTab(context) {
  const board = new Board(context.page);
  return {
    async load() {
      const { run, page } = context;
      const later = run.attempts.slice(1).map((attempt, index) => ({ kind: wasPaused(run.attempts[index]) ? "resume" : "restart", step: attempt.first_step }));
      const marks = [
        ...(await page.all(`/runs/${run.id}/checkpoints`)).map(({ step }) => ({ kind: "checkpoint", step })),
        ...later.filter(({ step }) => step != null),
        ...(run.forked_from ? [{ kind: "fork", step: run.forked_from.step }] : []),
      ];
      board.show([{ run, color: colour(0) }], marks);
    },
    view: () => board.element,
  };
}
