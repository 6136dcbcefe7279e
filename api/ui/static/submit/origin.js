// What a submission starts from: a preset, a checkpoint to fork, or another run's spec.

import { fieldsOf, paramFields } from "./fields.js";

export const OWN = "own"; // in the address, for a class that is named in the form
const SHARED_OPTIONS = "any:Method"; // the API imports no class, so it says the same of each

/**
 * Takes the address's `fork`, `like`, `method` and `preset`. Gives the method and its `fields`, `start` (what is submitted
 * if nothing is typed), `inherited` (what empty fields stand for), and the `run`, `checkpoint` and `warnings`, if any.
 */
export async function readOrigin(page, address) {
  const origin = await (address.fork ? ofCheckpoint : address.like ? ofRun : ofPreset)(page, address);
  const isOwn = origin.method.name.includes(":");
  const chosenAbove = isOwn && !origin.checkpoint ? ["fork_from"] : ["method", "preset", "fork_from"];
  const fields = [...paramFields(origin.inherited), ...fieldsOf(origin.method.schema)].filter((field) => !chosenAbove.includes(field.name));
  return { warnings: [], ...origin, fields, needsCode: isOwn || origin.method.name === "script" };
}

/** The origin that a whole spec belongs to. */
export function addressOf(spec, present) {
  if (present.run && !present.checkpoint && ["method", "preset", "fork_from"].every((key) => spec[key] == present.start[key])) return { like: present.run.id };
  if (spec.fork_from) return { fork: spec.fork_from };
  return String(spec.method).includes(":") ? { method: OWN } : { method: spec.method, preset: spec.preset };
}

const getMethod = (page, name) => page.get(`/methods/${encodeURIComponent(name)}`);

async function ofPreset(page, { method: name, preset }) {
  const [{ items }, script] = await Promise.all([page.get("/methods"), getMethod(page, "script")]);
  const own = { name: OWN, title: "own method", summary: "A class in your code, trained by the engine." };
  const methods = [...items, script, own];
  const chosen = name || items[0].name;
  if (chosen === OWN) return { method: await getMethod(page, SHARED_OPTIONS), methods, chosen, start: {}, inherited: {} };
  if (chosen === "script") return { method: script, methods, chosen, start: { method: chosen }, inherited: {} };
  const method = await getMethod(page, chosen);
  const start = { method: chosen, preset: preset || "tiny" };
  return { method, methods, chosen, start, inherited: method.presets[start.preset] ?? {} };
}

async function ofRun(page, { like }) {
  const run = await page.get(`/runs/${encodeURIComponent(like)}`);
  const [{ spec, warnings }, method] = await Promise.all([page.get(`/runs/${run.id}/draft`), methodOfRun(page, run)]);
  return { method, run, warnings, start: spec, inherited: spec };
}

async function ofCheckpoint(page, { fork }) {
  const checkpoint = await page.get(`/checkpoints/${encodeURIComponent(fork)}`);
  const run = checkpoint.run_id && (await page.get(`/runs/${checkpoint.run_id}`));
  const method = await (run ? methodOfRun(page, run) : getMethod(page, checkpoint.method));
  return { method, run, checkpoint, start: { fork_from: checkpoint.id }, inherited: run?.spec ?? {} };
}

/** Code that never loaded has not said what its options are. */
async function methodOfRun(page, run) {
  const method = await page.get(`/runs/${run.id}/method`);
  return method.schema.properties ? method : getMethod(page, SHARED_OPTIONS);
}
