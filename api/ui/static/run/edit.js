// Editing a run's labels, which a colleague may be editing too.

import { dialog, labelled } from "../actions.js";
import { Refusal, request } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";

const oneLine = (text) => text.replace(/[\r\n]/g, "");

/** As the fields give them back, so that one which was left alone compares as equal. */
const asShown = (run) => ({ name: oneLine(run.name), project: oneLine(run.project), tags: oneLine(run.tags.join(", ")), notes: run.notes.replace(/\r\n?/g, "\n") });

/** The present tags, less those that were deleted from the field and with those that were added to it. */
function retagged(present, before, after) {
  const isGone = (tag) => words(tag).some((word) => before.includes(word) && !after.includes(word)); // a tag may hold a comma
  return [...new Set([...present.filter((tag) => !isGone(tag)), ...after.filter((word) => !before.includes(word))])];
}

export function edit({ run, refresh }) {
  const [path, shown] = [`/runs/${run.id}`, asShown(run)];
  let known = shown; // what the reader has been told that the run holds

  async function act(values) {
    const changes = Object.fromEntries(Object.entries(values).filter(([field, value]) => value !== shown[field]));
    if (!Object.keys(changes).length) return;
    const present = await request("GET", path);
    const theirs = asShown(present);
    const clashes = Object.keys(changes).filter((field) => field !== "tags" && ![known[field], changes[field]].includes(theirs[field]));
    known = theirs;
    if (clashes.length) {
      const told = clashes.map((field) => `Someone has meanwhile changed the ${field} to: ${theirs[field]}`);
      throw new Refusal(409, { detail: `${told.join("\n")}\nSave again to replace that.` });
    }
    if ("tags" in changes) changes.tags = retagged(present.tags, words(shown.tags), words(values.tags));
    await request("PATCH", path, { body: changes });
    refresh();
  }

  const line = (name, required) => h("input", { name, value: shown[name], required });
  const fields = [
    labelled("Name", line("name", true)),
    labelled("Project", line("project", true)),
    labelled("Tags", line("tags"), "With commas between them."),
    labelled("Notes", h("textarea", { name: "notes", rows: 6, value: shown.notes })),
  ];
  dialog("Edit this run", fields, { confirm: "Save", act });
}
