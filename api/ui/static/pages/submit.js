// Submitting a run or a fork: where it starts from, its fields or its YAML, and what the checks say of it.

import { actionButton, copyButton, dialog, needs, toast } from "../actions.js";
import { allParams, go, linkWith, param, setParams } from "../address.js";
import { may, Refusal, request, withQuery } from "../api.js";
import { h } from "../dom.js";
import { bytes, compact, number, whole } from "../format.js";
import { isSection, merge, toYaml } from "../specs.js";
import { Checker } from "../submit/checker.js";
import { dropDraft, keepDraft, readDraft } from "../submit/draft.js";
import { Editor } from "../submit/editor.js";
import { intoFields, specOf, valueAt } from "../submit/fields.js";
import { addressOf, OWN, readOrigin } from "../submit/origin.js";
import { empty, runLink, stat, yaml } from "../widgets.js";

export function openSubmission(page) {
  let form;
  page.poll(async () => {
    try {
      form ??= new Form(page, await readOrigin(page, Object.fromEntries(allParams()))); // until the API answers
    } catch (error) {
      if (error.status !== 404) throw error;
      if (param("as") === "yaml" && readDraft()) form = new Form(page, await readOrigin(page, {}));
      else showNoOrigin(page, error.message);
    }
  }, 3);
}

/** It goes on polling, so a run's first checkpoint opens the form. */
function showNoOrigin(page, why) {
  const runId = param("fork").match(/^(\w+):/)?.[1];
  const title = param("fork") ? "There is no checkpoint to fork" : "There is nothing to start from";
  const ways = runId
    ? [h("a.button.primary", { href: withQuery("/ui/submit", { like: runId }) }, "New run from its spec"), h("a.button", { href: `/ui/runs/${runId}` }, "Back to the run")]
    : h("a.button.primary", { href: "/ui/submit" }, "Submit a new run");
  page.show(title, empty(title, why, h("span.toolbar.centred", ways)));
}

class Form {
  constructor(page, origin) {
    if (origin.checkpoint) setParams({ fork: origin.checkpoint.id }); // or `RUN:latest` would be another after a reload
    this.page = page;
    this.origin = origin;
    this.isYaml = param("as") === "yaml";
    this.checker = new Checker(page, () => this.draw());
    this.editor = new Editor(page, this);
    const isSubmit = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && !document.querySelector("dialog[open]");
    addEventListener("keydown", (event) => isSubmit(event) && (event.preventDefault(), this.#submit()), { signal: page.signal });
    this.changed();
  }

  get #text() {
    return (this.isYaml ? readDraft()?.text : null) ?? `${toYaml(this.editor.spec)}\n`;
  }

  /** What must be said before anything can be checked. */
  get #lack() {
    const { run, checkpoint, chosen, needsCode } = this.origin;
    const lacks = (name) => valueAt(this.editor.spec, name) === undefined;
    if (!may("member")) return "Submitting needs the role member.";
    if (this.isYaml || run || checkpoint) return null;
    if (!needsCode) return lacks("data.train") ? "Say what to train on." : null;
    if (lacks("code")) return "Choose or upload the code.";
    if (chosen === OWN) return lacks("method") ? "Name the method's class." : null;
    return lacks("script.entry") ? "Name the file to run." : null;
  }

  changed() {
    this.checker.set(this.#lack ? null : this.isYaml ? this.#text : this.editor.spec);
    this.draw();
  }

  draw() {
    const title = this.origin.checkpoint ? "Fork a run" : "Submit a run";
    const content = this.isYaml ? this.#yamlEditor() : [this.#draftNotice(), this.#start(), this.editor.view()];
    this.page.show(title, h("h1", title), h("div.submission", h("div.stack", content), this.#summary()));
  }

  /** Takes over the spec in an uploaded folder. What was typed wins. */
  async adopt(file, code) {
    const { address, left } = await this.#formFor(merge(this.origin.start, await this.#read(file), this.editor.changes, { code }));
    if (left) toast(`The form differs from ${file.name}. ${left}`, "bad");
    go(address);
  }

  async #read(yaml) {
    const spec = await request("POST", "/ui/yaml", { body: yaml, signal: this.page.signal });
    if (!isSection(spec)) throw new Refusal(422, { detail: "the spec should be a mapping of options" });
    return spec;
  }

  /** The `address` of the form that comes closest to a spec, its YAML as `form`, and a word on what is `left` out. */
  async #formFor(spec) {
    const place = addressOf(spec, this.origin);
    const origin = await readOrigin(this.page, place);
    const { typed, left } = intoFields(spec, origin);
    return {
      address: withQuery("/ui/submit", { ...place, ...Object.fromEntries([...typed].map(([name, value]) => [`set.${name}`, value])) }),
      form: `${toYaml(specOf(origin, (field) => typed.get(field.name) ?? ""))}\n`,
      left: left.length ? `It has no place for ${left.join(", ")}.` : "",
    };
  }

  async #submit() {
    const draft = readDraft();
    const isTheDraft = this.isYaml || (draft?.form === this.#text && !draft.left);
    const run = this.checker.maySubmit && (await this.checker.submit());
    if (!run) return;
    if (isTheDraft && draft?.text === readDraft()?.text) dropDraft();
    if (this.page.signal.aborted) return;
    go(`/ui/runs/${run.id}`);
    scrollTo(0, 0);
  }

  #start() {
    const { method, methods, chosen, run, checkpoint, start, warnings } = this.origin;
    const advice = " Fill in only what should change.";
    if (checkpoint) {
      const kept = method.name === "script" ? "." : ", with its optimizer and its place in the data.";
      return h("div.callout", "Goes on from step ", h("strong", whole(checkpoint.step)), " of ", run ? runLink(run) : checkpoint.id, kept, advice);
    }
    if (run) {
      const fork = start.fork_from && run.forked_from && `, and so from step ${whole(run.forked_from.step)} of its parent`;
      const failed = run.state === "failed" && h("p.muted", `That run failed: ${run.error?.message ?? run.reason}`);
      return [h("div.callout", "Starts from the spec of ", runLink(run), fork, ".", advice, failed), warnings.map((warning) => h("div.callout.warn", warning))];
    }
    const choice = ({ name, title = name, summary }) =>
      h("a.card.choice", { href: linkWith({ method: name, preset: null }), "aria-current": name === chosen }, h("strong", title), h("small", summary));
    const preset = (name) => h("a.button", { href: linkWith({ preset: name }), "aria-current": name === start.preset }, name);
    return [h("div.choices", methods.map(choice)), start.preset && h("div.toolbar", h("span.muted", "Preset"), Object.keys(method.presets).map(preset))];
  }

  #summary() {
    const { dry, problems } = this.checker;
    const status = this.#lack ? { text: this.#lack } : this.checker.status;
    const remark = ({ field, message, isWarning }) => h("div.callout", { class: isWarning ? "warn" : "bad" }, field && h("code", `${field}: `), message);
    const figures = [
      dry?.parameters > 0 && stat("Parameters", compact(dry.parameters)),
      dry?.global_batch > 0 && stat("Batch", whole(dry.global_batch)),
      dry?.memory_gb > 0 && stat("Memory a device", `≈ ${bytes(1e9 * dry.memory_gb)}`),
      dry?.join && stat("Rate at the join", `${number(dry.join.lr_before)} → ${number(dry.join.lr_after)}`),
    ];
    const switchEditor = this.isYaml ? actionButton("Back to the form", () => this.#toForm(), { role: "viewer", key: "editor" }) : actionButton("Edit as YAML", () => this.#toYaml(), { key: "editor" });
    return h(
      "aside.card.summary",
      h("header", h("h2", "Spec"), copyButton("Copy as YAML", this.#text), switchEditor),
      !this.isYaml && yaml(this.#text.trimEnd()),
      figures.some(Boolean) && h("dl.stats", figures),
      h("div.stack", { "aria-live": "polite" }, problems.map(remark)),
      h(
        "div.sending",
        h("p", { role: "status", class: status.tone }, status.text),
        status.mayChange && h("button", { type: "button", onclick: () => (this.checker.checkAgain(), this.draw()) }, "Check again"),
        h("button.primary", { type: "button", title: "Ctrl+Enter", onclick: () => this.#submit(), disabled: !this.checker.maySubmit, ...needs("member") }, "Submit"),
      ),
    );
  }

  #yamlEditor() {
    const oninput = (event) => (keepDraft({ text: event.target.value }), this.changed());
    return h("textarea.source", { "aria-label": "Spec as YAML", rows: 26, spellcheck: "false", autocapitalize: "off", value: this.#text, oninput, ...needs("member") });
  }

  #draftNotice() {
    const draft = readDraft();
    if (!draft) return null;
    const isTaken = draft.form === this.#text && !draft.left;
    const discard = () => dialog("Discard your YAML?", h("pre.listing", draft.text), { confirm: "Discard it", tone: "danger", act: () => (dropDraft(), this.draw()) });
    return h(
      "div.callout",
      { key: "draft", class: !isTaken && "warn" },
      isTaken ? "The form holds all that your YAML says. Its text is kept too." : `Your YAML is kept, but this form differs from it. ${draft.form === this.#text ? draft.left : ""}`,
      h("div.toolbar.ways", h("a.button", { href: linkWith({ as: "yaml" }) }, "Return to the YAML"), h("button", { type: "button", onclick: discard }, "Discard")),
    );
  }

  #toYaml() {
    const draft = readDraft();
    const open = () => go(linkWith({ as: "yaml" }));
    if (!draft || draft.form === this.#text) return open();
    const content = [h("p", "The form's spec would take the place of what you wrote earlier:"), h("pre.listing", draft.text)];
    dialog("Replace your YAML?", content, { confirm: "Replace it", tone: "danger", act: () => (dropDraft(), open()) });
  }

  /** The fields take over what they can, and the text is kept whatever they cannot. */
  async #toForm() {
    const text = readDraft()?.text;
    let address = linkWith({ as: null });
    try {
      if (text === undefined || !may("member")) return go(address);
      const closest = await this.#formFor(await this.#read(text));
      if (text !== readDraft()?.text) return; // typing has gone on meanwhile
      keepDraft({ text, form: closest.form, left: closest.left });
      address = closest.address;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      if (error.status === 401) return;
      keepDraft({ text: readDraft().text, form: `${toYaml(this.editor.spec)}\n`, left: `It could not be read: ${error.message}` });
    }
    go(address);
  }
}
