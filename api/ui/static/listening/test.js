// One listening test: its ballot for as long as the reader may vote, and its results after that.

import { actionButton, dialog } from "../actions.js";
import { go } from "../address.js";
import { warnings } from "../admin/parts.js";
import { may, request, viewer } from "../api.js";
import { h } from "../dom.js";
import { counted, whole } from "../format.js";
import { badge, card, empty, meter, when } from "../widgets.js";
import { Ballot } from "./ballot.js";
import { Player } from "./player.js";
import { results } from "./results.js";

export const stateOf = (test) => (test.closed_at ? badge("closed", "cancelled") : badge("open", "running"));

/** Why the reader may change nothing in this project, if so. */
function obstacle(project, projects) {
  if (!may("member")) return "Voting needs the role member, and yours is viewer.";
  const { members } = projects.find((one) => one.name === project) ?? projects.find((one) => one.name === "*") ?? {};
  return members && !may("admin") && !members.includes(viewer.name) ? `Only members of the project ${project} vote, and ${viewer.name} is not one.` : null;
}

export function openTest(page, id) {
  const path = `/listening-tests/${id}`;
  const player = new Player(page, draw);
  let test, barred, ballot, revealed;

  const refresh = page.poll(async () => {
    const [latest, projects] = await Promise.all([page.get(path), page.all("/projects")]);
    const why = obstacle(latest.project, projects);
    if (latest.results) revealed = await page.all(`${path}/pairs`);
    if (latest.results || why) {
      ballot?.close();
      ballot = null;
    } else {
      ballot ??= new Ballot(page, latest, await page.all(`${path}/pairs`), player, { draw, finish, voted: refresh });
    }
    [test, barred] = [latest, why];
    draw();
  }, 3);

  function finish() {
    const left = ballot.unvoted;
    const effect = [h("p", "Your votes become final, and you see which side is which. Others vote on."), left > 0 && h("div.callout.warn", `You have not voted on ${counted(left, "pair")}.`)];
    dialog("Finish, and see the results?", effect, { confirm: "Finish", act: () => request("POST", `${path}/finish`).then(refresh) });
  }

  function close() {
    dialog("End the voting?", h("p", "Nobody can vote any more, and everyone sees the results. It cannot be opened again."), {
      confirm: "End the voting",
      tone: "danger",
      act: () => request("POST", `${path}/close`).then(refresh),
    });
  }

  function remove() {
    const votes = Object.values(test.voted).reduce((sum, count) => sum + count, 0);
    dialog("Delete the test?", h("p", `It goes for good, with ${counted(votes, "vote")} and its copies of the sounds. The two runs are not touched.`), {
      confirm: "Delete the test",
      tone: "danger",
      act: () => request("DELETE", path).then(() => go("/ui/listening")),
    });
  }

  function draw() {
    if (!test) return;
    const disabled = Boolean(barred);
    const levels = test.match_levels ? "levels matched" : "levels as rendered";
    const heading = h(
      "div.heading",
      h("div.identity", h("div.line", h("h1", test.name), stateOf(test)), h("div.facts", [test.project, counted(test.pairs, "pair"), levels].map((fact) => h("span", fact)), h("span", `by ${test.owner}, `, when(test.created_at)))),
      h(
        "div.toolbar",
        ballot && actionButton("See the results", finish),
        !test.closed_at && actionButton("Close the voting", close, { disabled }),
        actionButton("Delete", remove, { symbol: "bin", disabled }),
      ),
    );
    const waiting = () => [ballot?.view() ?? h("div.card", empty("You cannot vote in this test", barred, "Its results show here once it is closed.")), turnout(test)];
    page.show(test.name, heading, warnings(test.warnings), h("div.stack.teams", test.results ? results(test, revealed, player) : waiting()));
  }
}

function turnout({ voted, pairs }) {
  const row = ([name, count]) => h("tr", { key: name }, h("th.subject", h("span.name", name)), h("td.grow", meter(count / pairs, `Votes of ${name}`)), h("td.num", `${whole(count)} of ${whole(pairs)}`));
  const rows = Object.entries(voted).map(row);
  return h("div.booth", card("Listeners", rows.length ? h("table.plain", h("tbody", rows)) : h("p.muted", "Nobody has voted yet. Send them this page's address.")));
}
