// The resolved spec, which is itself a valid submission.

import { actionButton, copyButton } from "../actions.js";
import { go } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { toYaml } from "../specs.js";
import { card, yaml } from "../widgets.js";

export function specTab(context) {
  function view() {
    const { id, spec, warnings } = context.run;
    const again = actionButton("New run from this spec", () => go(withQuery("/ui/submit", { like: id })), { symbol: "plus" });
    const sections = toYaml(spec).split(/\n(?=\S+:\n)/); // so that a column never breaks inside one
    return [
      warnings.map((warning) => h("div.callout.warn", warning)),
      card(["Resolved spec", copyButton("Copy as YAML", toYaml(spec)), again], h("div.columns", sections.map(yaml))),
    ];
  }
  return { view };
}
