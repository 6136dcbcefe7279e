// A form made from a method's schema. Each change is sent as a dry run, whose problems appear at their fields.

import { copyButton, expected, needs } from "../actions.js";
import { go, linkWith, param, setParams } from "../address.js";
import { may, request } from "../api.js";
import { h } from "../dom.js";
import { bytes, compact, NONE, number, whole } from "../format.js";
import { flatten, toYaml, unflatten } from "../specs.js";
import { fieldFor, fieldsOf, readValue, showValue, valueAt } from "../submit/fields.js";
import { readOrigin } from "../submit/origin.js";
import { card, runLink, searchBox, select, stat, yaml } from "../widgets.js";

const ESSENTIAL = ["data.train", "script.params", "name", "project", "tags", "train.steps", "optimizer.lr", "train.micro_batch_size", "resources.nodes", "resources.processes_per_node", "samples.every_steps"];
const CHOSEN_ABOVE = ["method", "preset", "fork_from"];
const PAUSE_MS = 400; // of typing, before a dry run

const typed = (field) => param(`set.${field.name}`);

export function openSubmission(page) {
  let form;
  page.poll(async () => (form ??= new Form(page, await readOrigin(page))), 3); // until the API answers
}

class Form {
  #check = { problems: [] }; // with `dry` once a dry run has passed, and `isPending` during one
  #text = null; // YAML, while that is edited in place of the fields
  #find = "";
  #opened = new Set();
  #key; // makes a second press of Submit harmless
  #timer;

  constructor(page, origin) {
    this.page = page;
    this.origin = origin;
    this.fields = fieldsOf(origin.method.schema).filter((field) => !CHOSEN_ABOVE.includes(field.name));
    this.#reveal(this.fields.filter(typed));
    this.#changed();
  }

  get #spec() {
    const changes = this.fields.filter((field) => typed(field).trim()).map((field) => [field.name, readValue(field, typed(field))]);
    return unflatten([...flatten(this.origin.start), ...changes]);
  }

  get #isComplete() {
    return this.#text !== null || this.origin.checkpoint || this.origin.run || valueAt(this.#spec, "data.train") !== undefined;
  }

  #changed() {
    clearTimeout(this.#timer);
    this.#key = crypto.getRandomValues(new Uint32Array(4)).join("-");
    const isPending = this.#isComplete && may("member");
    this.#check = isPending ? { ...this.#check, isPending } : { problems: [] };
    if (isPending) this.#timer = setTimeout(() => this.page.signal.aborted || this.#send(true), PAUSE_MS);
    this.#draw();
  }

  async #send(isDry) {
    const key = this.#key;
    let check;
    try {
      const reply = await request("POST", `/runs?dry_run=${isDry}`, { body: this.#text ?? this.#spec, headers: { "Idempotency-Key": key } });
      if (!isDry) return go(`/ui/runs/${reply.id}`);
      const warnings = reply.warnings.map((text) => text.match(/^(?:([\w.]+): )?(.*)$/s)).map(([, field = "", message]) => ({ field, message, isWarning: true }));
      check = { dry: reply, problems: warnings };
    } catch (error) {
      check = { problems: expected(error).errors ?? [{ field: "", message: error.message }] };
    }
    if (key !== this.#key) return;
    this.#check = check;
    this.#reveal(check.problems.map((problem) => fieldFor(this.fields, problem)));
    this.#draw();
  }

  #reveal(fields) {
    for (const field of fields) if (field && !ESSENTIAL.includes(field.name)) this.#opened.add(sectionOf(field));
  }

  #draw() {
    const onsubmit = (event) => (event.preventDefault(), this.#send(false));
    const title = this.origin.checkpoint ? "Fork a run" : "Submit a run";
    const editor = this.#text === null ? this.#sections() : this.#yamlEditor();
    this.page.show(title, h("h1", title), h("form.submission", { onsubmit }, h("div.stack", this.#start(), editor), this.#summary()));
  }

  #start() {
    const { method, methods, run, checkpoint, start } = this.origin;
    if (checkpoint) return h("div.callout", "Goes on from step ", h("strong", whole(checkpoint.step)), " of ", run ? runLink(run) : checkpoint.id, ", with its optimizer and its place in the data. Fill in only what should change.");
    if (run) return h("div.callout", "Starts from the spec of ", runLink(run), ". Fill in only what should change.");
    if (this.#text !== null) return null;
    const choice = ({ name, summary }) =>
      h("a.card.choice", { href: linkWith({ method: name, preset: null }), "aria-current": name === method.name }, h("strong", name), h("small", summary));
    const preset = (name) => h("a.button", { href: linkWith({ preset: name }), "aria-current": name === start.preset }, name);
    return [h("div.choices", methods.map(choice)), h("div.toolbar", h("span.muted", "Preset"), Object.keys(method.presets).map(preset))];
  }

  #sections() {
    const essential = ESSENTIAL.flatMap((name) => this.fields.filter((field) => field.name === name));
    const matching = this.fields.filter((field) => !essential.includes(field) && `${field.name} ${field.description}`.toLowerCase().includes(this.#find.toLowerCase()));
    const section = ([name, fields]) => {
      const count = fields.filter(typed).length;
      const isOpen = Boolean(this.#find) || this.#opened.has(name);
      const onclick = () => (this.#opened.delete(name) || this.#opened.add(name), this.#draw());
      const title = h("button.fold", { type: "button", "aria-expanded": isOpen, onclick }, name, h("span.muted", fields.length), count > 0 && h("span.tag", `${count} set`));
      return h("section.options", { key: name }, title, isOpen && h("div.fields", fields.map(this.#field, this)));
    };
    const search = searchBox("Find an option", this.#find, (find) => ((this.#find = find), this.#draw()));
    return [h("section.card", h("div.fields", essential.map(this.#field, this))), card(["More options", search], [...Map.groupBy(matching, sectionOf)].map(section))];
  }

  #field(field) {
    const { name, kind, choices, description } = field;
    const problems = this.#check.problems.filter((problem) => fieldFor(this.fields, problem) === field);
    const inherited = valueAt(this.#check.dry?.spec ?? this.origin.inherited, name);
    const placeholder = showValue(field, inherited === undefined ? field.fallback : inherited);
    const oninput = (event) => (setParams({ [`set.${name}`]: event.target.value }), this.#changed());
    const props = {
      ...{ id: `field-${name}`, value: typed(field), oninput, ...needs("member") },
      ...{ "aria-invalid": problems.some((problem) => !problem.isWarning), "aria-describedby": `about-${name}` },
      onkeydown: (event) => event.key === "Enter" && kind !== "sources" && event.preventDefault(), // only the button submits
    };
    const control = choices
      ? select(props, [["", typed(field) ? "(default)" : `(${placeholder})`], ...choices.map(String)])
      : kind === "sources"
        ? h("textarea", { ...props, rows: 2, spellcheck: "false", placeholder: placeholder || "/data/music, or s3://bucket/prefix; one source a line" })
        : h("input", { ...props, placeholder, autocomplete: "off", spellcheck: "false" });
    const remarks = problems.map((problem) => h("p.problem", { class: problem.isWarning && "warn" }, problem.field === name ? "" : `${problem.field}: `, problem.message));
    const help = h("small", description.split("`").map((part, index) => (index % 2 ? h("code", part) : part)));
    return h("div.field", { key: name, class: kind === "sources" && "whole" }, h("label", { for: props.id }, name), control, h("div", { id: `about-${name}` }, remarks, help));
  }

  #yamlEditor() {
    const oninput = (event) => ((this.#text = event.target.value), this.#changed());
    return h("textarea.source", { "aria-label": "Spec as YAML", rows: 26, spellcheck: "false", value: this.#text, oninput, ...needs("member") });
  }

  #summary() {
    const { dry, problems, isPending } = this.#check;
    const isYaml = this.#text !== null;
    const text = this.#text ?? toYaml(this.#spec);
    const switchEditor = () => ((this.#text = isYaml ? null : `${text}\n`), this.#changed());
    const remark = ({ field, message, isWarning }) => h("div.callout", { class: isWarning ? "warn" : "bad" }, field && h("code", `${field}: `), message);
    const status = !may("member") ? "Submitting needs the role member." : !this.#isComplete ? "Say what to train on." : isPending ? "Checking…" : dry ? "Ready to submit." : "";
    const figures = dry && [
      stat("Parameters", dry.parameters ? compact(dry.parameters) : NONE),
      dry.global_batch > 0 && stat("Batch", whole(dry.global_batch)),
      dry.memory_gb > 0 && stat("Memory a device", `≈ ${bytes(1e9 * dry.memory_gb)}`),
      dry.join && stat("Rate at the join", `${number(dry.join.lr_before)} → ${number(dry.join.lr_after)}`),
    ];
    return h(
      "aside.card.summary",
      h("header", h("h2", "Spec"), copyButton("Copy as YAML", text), h("button", { type: "button", onclick: switchEditor }, isYaml ? "Back to the form" : "Edit as YAML")),
      !isYaml && yaml(text),
      dry && h("dl.stats", figures),
      h("div.stack", { role: "status" }, problems.map(remark), status && h("p.muted", status)),
      h("button.primary", { disabled: !this.#isComplete || isPending || problems.some((problem) => problem.field && !problem.isWarning), ...needs("member") }, "Submit"),
    );
  }
}

const sectionOf = ({ name }) => (name.includes(".") ? name.split(".")[0] : "run");
