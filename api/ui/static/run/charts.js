// A run's charts, with marks for what happened along the way.

import { Board } from "../charts/board.js";
import { colour } from "../widgets.js";

export function chartsTab(context) {
  const board = new Board(context.page);
  return {
    async load() {
      const { run, page } = context;
      const restarts = run.attempts.filter((attempt) => attempt.number > 1 && attempt.first_step != null);
      const marks = [
        ...(await page.all(`/runs/${run.id}/checkpoints`)).map(({ step }) => ({ kind: "checkpoint", step })),
        ...restarts.map((attempt) => ({ kind: "restart", step: attempt.first_step })),
        ...(run.forked_from ? [{ kind: "fork", step: run.forked_from.step }] : []),
      ];
      board.show([{ run, color: colour(0) }], marks);
    },
    view: () => board.element,
  };
}
