// A spec's fields. What is typed in them lives in the address, as `set.FIELD`.

import { needs } from "../actions.js";
import { param, setParams } from "../address.js";
import { h } from "../dom.js";
import { card, searchBox, select } from "../widgets.js";
import { CodeShelf } from "./code.js";
import { fieldFor, isBadJson, showValue, specOf, valueAt } from "./fields.js";

const OF_OWN_CODE = ["code", "method", "script.entry", "script.args", "evaluation.entry", "secrets", "env"];
const ESSENTIAL = ["data.train", "script.params", "name", "project", "tags", "train.steps", "optimizer.lr", "train.micro_batch_size", "resources.nodes", "resources.processes_per_node", "samples.every_steps"];

const typed = (field) => param(`set.${field.name}`);
const sectionOf = ({ name }) => (name.includes(".") ? name.split(".")[0] : "run");

export class Editor {
  #find = "";
  #opened = new Set();
  #revealed = new Set(); // problems whose sections have been opened, and may be closed again

  /** `form` has `origin`, `checker`, `draw()`, `changed()` and `adopt()`. */
  constructor(page, form) {
    this.form = form;
    this.shelf = new CodeShelf(page, () => form.draw());
    const { fields, needsCode, inherited } = form.origin;
    const named = (names) => names.flatMap((name) => fields.filter((field) => field.name === name));
    this.ofCode = needsCode || inherited.code ? named(OF_OWN_CODE) : [];
    this.params = fields.filter((field) => field.isParam);
    this.essential = named(ESSENTIAL);
    this.others = fields.filter((field) => ![this.ofCode, this.params, this.essential].some((shown) => shown.includes(field)));
    for (const field of this.others.filter(typed)) this.#opened.add(sectionOf(field));
  }

  get spec() {
    return specOf(this.form.origin, typed);
  }

  /** Only what was typed. */
  get changes() {
    return specOf({ ...this.form.origin, start: {} }, typed);
  }

  view() {
    this.#revealProblems();
    const group = (fields) => h("div.fields", fields.map(this.#field, this));
    const matching = this.others.filter((field) => `${field.name} ${field.description}`.toLowerCase().includes(this.#find.trim().toLowerCase()));
    const section = ([name, fields]) => {
      const count = fields.filter(typed).length;
      const isOpen = Boolean(this.#find) || this.#opened.has(name);
      const onclick = () => (this.#opened.delete(name) || this.#opened.add(name), this.form.draw());
      const title = h("button.fold", { type: "button", "aria-expanded": isOpen, onclick }, name, h("span.muted", fields.length), count > 0 && h("span.tag", `${count} set`));
      return h("section.options", { key: name }, title, isOpen && group(fields));
    };
    const search = searchBox("Find an option", this.#find, (find) => ((this.#find = find), this.form.draw()));
    return [
      this.ofCode.length > 0 && card("Your code", group(this.ofCode)),
      this.params.length > 0 && card("The script's params", group(this.params)),
      h("section.card", group(this.essential)),
      card(["More options", search], [...Map.groupBy(matching, sectionOf)].map(section), !matching.length && h("p.muted", "No further option matches.")),
    ];
  }

  #revealProblems() {
    const { checker, origin } = this.form;
    for (const problem of checker.problems.filter(({ field }) => !this.#revealed.has(field))) {
      const field = fieldFor(origin.fields, problem);
      if (this.others.includes(field)) this.#opened.add(sectionOf(field));
    }
    this.#revealed = new Set(checker.problems.map(({ field }) => field));
  }

  #type(values) {
    setParams(Object.fromEntries(Object.entries(values).map(([name, text]) => [`set.${name}`, text])));
    this.form.changed();
  }

  #field(field) {
    const { name, label = name, kind, description } = field;
    const { checker, origin } = this.form;
    const problems = checker.problems.filter((problem) => fieldFor(origin.fields, problem) === field);
    const props = {
      ...{ id: `field-${name}`, value: typed(field), oninput: (event) => this.#type({ [name]: event.target.value }), ...needs("member") },
      ...{ "aria-invalid": problems.some((problem) => !problem.isWarning), "aria-describedby": `about-${name}` },
    };
    const isCode = ["code", "evaluation.code"].includes(name);
    const remarks = problems.map((problem) => h("p.problem", { class: problem.isWarning && "warn" }, problem.field === name ? "" : `${problem.field}: `, problem.message));
    const hint = problems.length > 0 && isBadJson(field, typed(field)) && h("p.problem", 'Write it as JSON, with names and words in double quotes: {"size": 3, "kinds": ["a", "b"]}');
    const adopt = name === "code" && !origin.run && !origin.checkpoint && ((file, digest) => this.form.adopt(file, digest));
    const about = name === "code" ? "The digest of uploaded code, as `sha256:…`." : description;
    const help = h("small", about.split("`").map((part, index) => (index % 2 ? h("code", part) : part)));
    return h(
      "div.field",
      { key: name, class: (isCode || kind === "sources") && "whole" },
      h("label", { for: props.id }, label),
      isCode && this.shelf.picker(typed(field), (digest, run) => this.#type({ ...(name === "code" && this.#followingCode(run)), [name]: digest }), adopt),
      this.#control(field, props),
      h("div", { id: `about-${name}` }, remarks, hint, help),
    );
  }

  #control(field, props) {
    const inherited = valueAt(this.form.checker.dry?.spec ?? this.form.origin.inherited, field.name);
    const placeholder = showValue(field, inherited === undefined ? field.fallback : inherited);
    const plain = { ...props, placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
    if (field.choices) return select(props, [["", typed(field) ? "(default)" : `(${placeholder})`], ...field.choices.map(String)]);
    if (field.kind === "sources") return h("textarea", { ...plain, rows: 2, placeholder: placeholder || "/data/music, or s3://bucket/prefix; one source a line" });
    if (field.name === "method") return h("input", { ...plain, placeholder: placeholder || "package.module:Class" });
    if (!field.name.endsWith(".entry")) return h("input", plain);
    const files = this.shelf.pythonFiles(this.spec.code ?? this.form.origin.inherited.code);
    const list = `files-${field.name}`;
    return [h("input", { ...plain, list }), h("datalist", { id: list }, files.map((value) => h("option", { value })))];
  }

  /** What an earlier run started in its code, for a new spec that names nothing yet. */
  #followingCode(run) {
    const { origin } = this.form;
    const found = { "script.entry": run?.spec.script?.entry, method: run?.method.includes(":") && run.method };
    const isWanted = (field) => found[field.name] && !typed(field) && !origin.run;
    return Object.fromEntries(origin.fields.filter(isWanted).map(({ name }) => [name, found[name]]));
  }
}
