// Models: every alias, or with `?name=` one of them.

import { actionButton } from "../actions.js";
import { param } from "../address.js";
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { openModel } from "../models/model.js";
import { askForCandidate } from "../models/moves.js";
import { grounds, LIMITS, primaryScore, versionLink } from "../models/versions.js";
import { keepPlace } from "../place.js";
import { verdictBadge } from "../scores.js";
import { empty, stackedTable, when } from "../widgets.js";

export function openModels(page) {
  if (param("name")) return openModel(page, param("name").replace(/^@/, ""));
  const findPlace = keepPlace(page);
  page.poll(async () => {
    const models = (await page.all("/models")).toSorted((a, b) => !a.version - !b.version);
    const toolbar = h("div.toolbar", h("h1", "Models"), h("span.spacer"), actionButton("Evaluate a candidate", () => askForCandidate(), { symbol: "gauge", tone: "primary" }));
    page.show("Models", toolbar, h("div.card.flush", models.length ? stackedTable(["Alias", "Checkpoint", "Score at its promotion", "Verdict", "Moved"], models.map(row)) : nothing()));
    findPlace();
  }, 3);
}

function row({ name, limit, version, last_move: move }) {
  return h(
    "tr",
    { key: name },
    h("td.title", h("a.name", { href: withQuery("/ui/models", { name }) }, `@${name}`), limit && h("small", LIMITS[limit])),
    h("td", version ? versionLink(version) : h("span.muted", move ? "removed" : "not set yet")),
    h("td.wrap", version && primaryScore(move?.evaluation)),
    h("td", move && grounds(move, verdictBadge)),
    h("td", move && [when(move.time), h("small", move.by)]),
  );
}

const nothing = () =>
  empty(
    "No models yet",
    "A model is an alias, such as @production, that names one checkpoint at a time. Evaluate a candidate and promote it here, or name one from a terminal:",
    h("code.block", "dalsegno alias production RUN:best"),
  );
