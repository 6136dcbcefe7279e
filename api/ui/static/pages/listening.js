// Blind listening tests: the list, and one of them.

import { actionButton, dialog, labelled } from "../actions.js";
import { go, param, setParams } from "../address.js";
import { may, request, viewer } from "../api.js";
import { h } from "../dom.js";
import { whole } from "../format.js";
import { verdict } from "../listening/results.js";
import { openTest, stateOf } from "../listening/test.js";
import { empty, stackedTable, when } from "../widgets.js";

const COPYING_SECONDS = 600;

export function openListening(page, id) {
  if (id) return openTest(page, id);
  const given = { a: param("a"), b: param("b") };
  if (given.a && may("member")) create(given);
  setParams({ a: "", b: "" }); // so that Back does not ask again

  page.poll(async () => {
    const tests = await page.all("/listening-tests");
    const none = () => empty("No listening tests yet", "Listeners hear two models' samples of the same prompt, are not told which is which, and vote.", "Start one here, or from the samples in Compare.");
    page.show(
      "Listening",
      h("div.toolbar", h("h1", "Listening tests"), h("span.spacer"), actionButton("New test", () => create({}), { symbol: "plus", tone: "primary" })),
      given.a && !may("member") && h("div.callout.warn", "Making a listening test needs the role member."),
      h("div.teams", h("section.card.flush", tests.length ? stackedTable(["Test", "State", "Listeners#", "Your votes#", "Result"], tests.map(row)) : none())),
    );
  }, 5);
}

function row(test) {
  return h(
    "tr",
    { key: test.id },
    h("td.subject", h("a.name", { href: `/ui/listening/${test.id}`, title: test.name }, test.name), h("small", `${test.project} · ${test.owner} · `, when(test.created_at))),
    h("td", stateOf(test)),
    h("td.num", whole(Object.keys(test.voted).length)),
    h("td.num", `${whole(Object.hasOwn(test.voted, viewer.name) ? test.voted[viewer.name] : 0)} of ${whole(test.pairs)}`),
    h("td.wrap", test.results ? verdict(test) : h("span.muted", "hidden while it is open")),
  );
}

function create({ a = "", b = "" }) {
  async function act({ levels, ...texts }) {
    const filled = Object.entries(texts).map(([name, text]) => [name, text.trim()]).filter(([, text]) => text);
    const test = await request("POST", "/listening-tests", { body: { ...Object.fromEntries(filled), match_levels: Boolean(levels) }, seconds: COPYING_SECONDS });
    go(`/ui/listening/${test.id}`);
  }
  const field = (label, props, help) => labelled(label, h("input", { maxlength: 200, autocomplete: "off", ...props }), help);
  const fields = [
    field("Model A", { name: "a", required: true, value: a, placeholder: "@production" }),
    field("Model B", { name: "b", required: true, value: b, placeholder: "RUN:best" }, "Each is a checkpoint, an evaluation, or a run for its newest samples."),
    field("Question", { name: "question", placeholder: "Which one sounds better?" }),
    field("Name", { name: "name", placeholder: "the names of the two" }),
    field("Project", { name: "project", placeholder: "that of B" }, "Its members may vote."),
    h("div", h("label.line", h("input", { name: "levels", type: "checkbox", checked: true }), "Match the levels"), h("small", "Otherwise listeners tend to prefer the louder sound.")),
  ];
  dialog("New listening test", fields, { confirm: "Make the test", act });
}
