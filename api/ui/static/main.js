// Opens the view that the URL names, and follows links without loading the shell again.

import { showAccount } from "./account.js";
import { go } from "./address.js";
import { listenForShortcuts } from "./keys.js";
import { Page } from "./page.js";
import { openAdmin } from "./pages/admin.js";
import { openCluster } from "./pages/cluster.js";
import { openComparison } from "./pages/compare.js";
import { openListening } from "./pages/listening.js";
import { openModels } from "./pages/models.js";
import { openRun } from "./pages/run.js";
import { openRuns } from "./pages/runs.js";
import { openSearches } from "./pages/searches.js";
import { openSubmission } from "./pages/submit.js";
import { pathOf, prefixed } from "./prefix.js";
import { followSession } from "./session.js";

// A pattern, its view, and its link in the top bar.
const ROUTES = [
  [/^\/ui(?:\/runs)?$/, openRuns, "/ui"],
  [/^\/ui\/runs\/([\w-]+)(?:\/(\w+))?$/, openRun, "/ui"],
  [/^\/ui\/compare(?:\/(\w+))?$/, openComparison, "/ui"],
  [/^\/ui\/searches(?:\/([\w-]+))?$/, openSearches, "/ui/searches"],
  [/^\/ui\/models$/, openModels, "/ui/models"],
  [/^\/ui\/listening(?:\/([\w-]+))?$/, openListening, "/ui/listening"],
  [/^\/ui\/admin(?:\/(\w+))?$/, openAdmin, "/ui/admin"],
  [/^\/ui\/submit$/, openSubmission, "/ui/submit"],
  [/^\/ui\/cluster$/, openCluster, "/ui/cluster"],
];

let page;

function route() {
  const path = pathOf(location).replace(/\/$/, "");
  const [pattern, open, section] = ROUTES.find(([one]) => one.test(path)) ?? [];
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = pathOf(link) === section ? "page" : null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  page?.close();
  page = new Page(open?.name);
  if (open) open(page, ...path.match(pattern).slice(1));
  else page.fail("Not found", "The dashboard has no such page.");
}

addEventListener("click", (event) => {
  const link = event.target.closest(`a[href^='${prefixed("/ui")}']`);
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
  if (!link.closest(".tabs")) scrollTo(0, 0);
});
addEventListener("popstate", route);
listenForShortcuts();
followSession();
showAccount();
route();
