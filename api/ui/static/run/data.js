// What a run trains on: its sources, their mixture, and the files that it could not use.

import { h } from "../dom.js";
import { percent, whole } from "../format.js";
import { card, empty, meter, table } from "../widgets.js";

function handedPaths({ data, evaluation }) {
  const roles = Object.entries({ train: data.train, validation: data.validation, evaluation: evaluation.data }).filter(([, sources]) => sources);
  if (!roles.length) return h("div.card", empty("This script finds its own data", "Name it as data.train and data.validation to have it checked at submission, and handed over in dalsegno.job.data."));
  const rows = roles.map(([role, [{ uri }]]) => h("tr", h("td", h("code", `job.data["${role}"]`)), h("td.wrap.grow", h("code", uri))));
  return card("What the script is given", table(["As", "Location"], rows), h("p.muted", "It reads these itself, so there is no count of examples or of skipped files."));
}

export function dataTab(context) {
  function sourceRow({ name, split, examples, share }) {
    const { data } = context.run.spec;
    const sources = data[split] ?? data.train ?? [];
    const listed = sources.length === 1 ? sources[0] : sources.find((source) => source.name === name); // one may hold several
    const mixture = split === "train" && h("div.line", meter(share, `Share of ${name}`), percent(share));
    const place = listed && h("code", listed.uri);
    return h("tr", h("td.strong", name), h("td", split), h("td.num", whole(examples)), h("td.bar-column", mixture), h("td.wrap", place));
  }

  function view() {
    const { data } = context.run;
    if (context.run.method === "script") return handedPaths(context.run.spec);
    if (!data) return h("div.card", empty("No data report yet", "It appears once the run has indexed its sources."));
    const rows = data.skipped.map(({ file, reason }) => h("tr", h("td.wrap", h("code", file)), h("td.wrap", reason)));
    const more = data.skipped_count > rows.length && h("p.muted", `These are the first ${whole(rows.length)}; the log has them all.`);
    return [
      card(["Sources", h("code.muted", { title: data.fingerprint }, `fingerprint ${data.fingerprint.slice(0, 12)}`)], table(["Source", "Split", "Examples#", "Share of batches", "Location"], data.sources.map(sourceRow))),
      card(`Skipped files: ${whole(data.skipped_count)}`, rows.length ? [table(["File", "Why"], rows), more] : h("p.muted", "Every file could be used.")),
    ];
  }

  return { view };
}
