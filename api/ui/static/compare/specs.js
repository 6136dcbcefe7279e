// The fields in which compared runs' specs differ.

import { param, setParams } from "../address.js";
import { h } from "../dom.js";
import { NONE } from "../format.js";
import { flatten, scalar } from "../specs.js";
import { empty, swatch, toggle } from "../widgets.js";

const HORIZON = "optimizer.decay_steps";

/** A field's `{value, note}` in each run. A fork states the horizon that its parent left to its length, which is no change. */
function cells(field, specs, entries) {
  const isStated = field === HORIZON && specs.some((spec) => spec.get(field) != null);
  return specs.map((spec, index) => {
    const length = isStated && spec.get(field) === null && (entries[index].run.total_steps ?? spec.get("train.steps"));
    return length ? { value: scalar(length), note: " its length" } : { value: spec.has(field) ? scalar(spec.get(field)) : NONE };
  });
}

export function specsTab(_, draw) {
  function view(entries) {
    const specs = entries.map(({ run }) => flatten(run.spec, true));
    const fields = [...new Set(specs.flatMap((spec) => [...spec.keys()]))].filter((field) => field !== "name");
    const rows = fields.map((field) => [field, cells(field, specs, entries)]);
    const differing = rows.filter(([, all]) => all.some(({ value }) => value !== all[0].value));
    const shown = param("all") ? rows : differing;
    const cell = ({ value, note }, first) => h("td.wrap", h("code", { class: value !== first.value && "differs" }, value), note && h("span.muted", note));
    const row = ([field, all]) => h("tr", { key: field }, h("th", h("code", field)), all.map((one) => cell(one, all[0])));
    const head = h("thead", h("tr", h("th", "Field"), entries.map(({ run, color }) => h("th", swatch(color), run.name))));
    return [
      h("div.toolbar", h("span", `${differing.length} of ${rows.length} fields differ`), toggle("Show all", Boolean(param("all")), (on) => (setParams({ all: on ? 1 : null }), draw()))),
      h("div.card.flush.specs", shown.length ? h("div.scroll", h("table", head, h("tbody", shown.map(row)))) : empty("These specs are the same")),
    ];
  }
  return { view };
}
