// Checks a spec as it changes, first by a dry run and then on a worker, and submits it.

import { expected } from "../actions.js";
import { may, Refusal, request } from "../api.js";
import { counted } from "../format.js";

const PAUSE_MS = 400; // of typing, before a dry run

function asWarning(text) {
  const [, field = "", message] = text.match(/^(?:([\w.]+): )?(.*)$/s);
  return { field, message, isWarning: true };
}

export class Checker {
  dry = null; // the last dry run, if it passed
  #remarks = []; // of that dry run
  #paths = null; // the check by a worker that follows it
  #body = null; // null while there is too little to check
  #key; // stands for this very body, and makes a second press of Submit harmless
  #dueAt = null; // of the next dry run
  #isUnsure = false; // a submission got no answer
  #page;
  #draw;
  #wake;

  constructor(page, draw) {
    this.#page = page;
    this.#draw = draw;
    this.#wake = page.poll(() => this.#advance(), 1); // so what could not reach the API is tried again
  }

  /** Each is `{field, message, isWarning}`. */
  get problems() {
    const unfound = (this.#paths?.problems ?? []).map(({ field, message }) => ({ field, message: `${message} (seen from node ${this.#paths.node})` }));
    return [...unfound, ...this.#remarks];
  }

  get maySubmit() {
    return this.#body !== null && (this.#dueAt !== null || !this.problems.some((problem) => problem.field && !problem.isWarning));
  }

  /** `{text, tone}`, and `mayChange` if checking the same again could give another answer. */
  get status() {
    const [error] = this.problems.filter((problem) => !problem.isWarning);
    const { is_pending: isPending, node, paths } = this.#paths ?? {};
    if (this.#isUnsure) return { text: "The API did not answer, so the run may or may not exist. Press Submit again: with nothing changed, that makes no second run.", tone: "bad" };
    if (this.#dueAt !== null) return { text: "Checking…" };
    if (error) return { text: error.field ? `Correct ${error.field} first.` : "It was refused.", tone: "bad", mayChange: true };
    if (isPending) return { text: "A worker is looking for its paths…" };
    if (!node) return { text: `No worker answers, so ${Object.keys(paths).length ? "its paths are unchecked and " : ""}the run would wait.`, mayChange: true };
    if (this.problems.length) return { text: `It can be submitted, with ${counted(this.problems.length, "warning")}.`, mayChange: true };
    return { text: "Ready to submit.", tone: "good" };
  }

  /** Takes the spec, as an object or as YAML, or null. */
  set(body) {
    this.#body = may("member") ? body : null;
    this.#key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    if (this.#body === null) [this.dry, this.#remarks, this.#paths, this.#dueAt] = [null, [], null, null];
    else this.checkAgain();
  }

  checkAgain() {
    this.#dueAt = performance.now() + PAUSE_MS;
    setTimeout(this.#wake, PAUSE_MS + 1);
  }

  /** Gives the run, or null. */
  async submit() {
    const key = this.#key;
    try {
      return await request("POST", "/runs", { body: this.#body, headers: { "Idempotency-Key": key } });
    } catch (error) {
      this.#isUnsure = !(expected(error) instanceof Refusal);
      if (this.#isUnsure) this.checkAgain(); // which also notices when the API is back
      else if (key === this.#key) [this.#remarks, this.#dueAt] = [error.errors, null];
      this.#draw();
      return null;
    }
  }

  async #advance() {
    const [key, dueAt, { signal }] = [this.#key, this.#dueAt, this.#page];
    if (dueAt === null ? !this.#paths?.is_pending : performance.now() < dueAt) return;
    let [dry, remarks, paths] = dueAt === null ? [this.dry, this.#remarks, null] : [null, [], null];
    try {
      dry ??= await request("POST", "/runs?dry_run=true", { body: this.#body, signal });
      if (dueAt !== null) remarks = dry.warnings.map(asWarning);
      paths = await (dueAt === null ? this.#page.get(`/path-checks/${this.#paths.id}`) : request("POST", "/path-checks", { body: { spec: dry.spec }, signal }));
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      remarks = [...error.errors, ...remarks];
    }
    if (key !== this.#key || dueAt !== this.#dueAt) return;
    [this.dry, this.#remarks, this.#paths, this.#dueAt] = [dry, remarks, paths, null];
    this.#draw();
  }
}
