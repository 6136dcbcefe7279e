// One run: a header that is always there, and a tab.

import { h } from "../dom.js";
import { percent } from "../format.js";
import { chartsTab } from "../run/charts.js";
import { checkpointsTab } from "../run/checkpoints.js";
import { codeTab } from "../run/code.js";
import { dataTab } from "../run/data.js";
import { header } from "../run/header.js";
import { logsTab } from "../run/logs.js";
import { performanceTab } from "../run/performance.js";
import { samplesTab } from "../run/samples.js";
import { scoresTab } from "../run/scores.js";
import { specTab } from "../run/spec.js";
import { timelineTab } from "../run/timeline.js";
import { tabs } from "../widgets.js";

// Each takes the context below and gives `view()`, and `load()` if it needs more than the run.
const TABS = {
  charts: chartsTab,
  samples: samplesTab,
  scores: scoresTab,
  checkpoints: checkpointsTab,
  logs: logsTab,
  timeline: timelineTab,
  performance: performanceTab,
  data: dataTab,
  code: codeTab,
  spec: specTab,
};

export function openRun(page, id, name = "charts") {
  if (!Object.hasOwn(TABS, name)) return page.fail("Not found", "A run has no such view.");
  const context = { page, run: null, draw, refresh: page.poll(load, 2) };
  const tab = TABS[name](context);

  async function load(isRoutine) {
    context.run = await page.get(`/runs/${id}`, {}, isRoutine);
    await tab.load?.();
    draw();
  }

  function draw() {
    const { run } = context;
    const status = run.state === "running" && run.total_steps ? percent(run.step / run.total_steps) : run.state;
    const link = (one) => `/ui/runs/${id}${one === "charts" ? "" : `/${one}`}`;
    page.show(`${status} · ${run.name}`, header(context), tabs(name, Object.keys(TABS), link), h("div.stack", { key: name }, tab.view()));
  }
}
