// What a submission starts from: a preset, a checkpoint to fork, or another run's spec.

import { param } from "../address.js";

/** Gives the method, `start` (what is submitted if nothing is typed), `inherited` (what empty fields stand for) and the run, if any. */
export async function readOrigin(page) {
  const methods = (await page.get("/methods")).items;
  const checkpoint = param("fork") && (await page.get(`/checkpoints/${encodeURIComponent(param("fork"))}`));
  const runId = checkpoint ? checkpoint.run_id : param("like");
  const run = runId && (await page.get(`/runs/${encodeURIComponent(runId)}`));
  const named = checkpoint?.method || param("method") || methods[0].name;
  const method = await page.get(run ? `/runs/${run.id}/method` : `/methods/${encodeURIComponent(named)}`);
  if (checkpoint) return { method, run, checkpoint, start: { fork_from: checkpoint.id }, inherited: run?.spec ?? {} };
  if (run) return { method, run, start: run.spec, inherited: run.spec };
  const preset = param("preset") || "tiny";
  return { method, methods, start: { method: method.name, preset }, inherited: method.presets[preset] ?? {} };
}
