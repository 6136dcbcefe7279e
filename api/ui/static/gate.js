// A gate's rules, as rows to fill in within a dialog.

import { element, h, render } from "./dom.js";
import { icon } from "./icons.js";
import { select } from "./widgets.js";

const MOST_RULES = 50;
const KINDS = [["min", "at least"], ["max", "at most"], ["max_regression", "worse by at most"], ["min_improvement", "better by over"]];
const COMPARISONS = ["max_regression", "min_improvement"];

/** `known` describes the scores of a method. `read()` gives the fields of a request for an evaluation. */
export function gateField(known, help) {
  const node = element("div.field.gate", { role: "group", "aria-label": "Gate" });
  const rules = [];
  let made = 0;
  const stem = (rule) => rule.score.trim().split("/")[0];
  const needsDirection = (rule) => stem(rule) && COMPARISONS.includes(rule.kind) && !Object.hasOwn(known, stem(rule));

  function row(rule, index) {
    const bound = (name, label) => ({ "aria-label": `${label} of rule ${index + 1}`, value: rule[name], oninput: (event) => ((rule[name] = event.target.value), draw()) });
    const remove = () => (rules.splice(index, 1), draw(), node.querySelector(":scope > button").focus());
    return h(
      "div.rule",
      { key: rule.key },
      h("input", { ...bound("score", "Score"), list: "known-scores", required: true }),
      select(bound("kind", "Kind"), KINDS),
      h("input", { ...bound("limit", "Limit"), type: "number", step: "any", required: true }),
      h("button.quiet.square", { type: "button", "aria-label": `Remove rule ${index + 1}`, onclick: remove }, icon("close")),
      needsDirection(rule) && select({ ...bound("better", "Better end"), class: "direction", required: true }, [["", "Which is better?"], ["lowest", "lower is better"], ["highest", "higher is better"]]),
    );
  }

  function add() {
    rules.push({ key: made++, score: Object.keys(known)[0] ?? "", kind: Object.values(known)[0]?.better === "lowest" ? "max" : "min", limit: "", better: "" });
    draw();
    [...node.querySelectorAll(".rule")].at(-1).querySelector("input").select();
  }

  function draw() {
    const names = h("datalist", { id: "known-scores" }, Object.keys(known).map((value) => h("option", { value })));
    const more = h("button", { type: "button", disabled: rules.length >= MOST_RULES, onclick: add }, icon("plus"), "Add a rule");
    render(node, h("span", "Gate"), rules.map(row), more, h("small", help), names);
  }

  function read() {
    const gate = rules.map(({ score, kind, limit }) => ({ score: score.trim(), [kind]: Number(limit) }));
    const directions = rules.filter(needsDirection).map((rule) => [stem(rule), rule.better]);
    return { ...(gate.length && { gate }), ...(directions.length && { scores: Object.fromEntries(directions) }) };
  }

  draw();
  return { element: node, read };
}
