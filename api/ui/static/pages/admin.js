// The teams' accounts and rules, and who may get in.

import { openAudit } from "../admin/audit.js";
import { openProjects } from "../admin/projects.js";
import { openSecrets } from "../admin/secrets.js";
import { openStorage } from "../admin/storage.js";
import { openTokens } from "../admin/tokens.js";
import { openUsage } from "../admin/usage.js";
import { openWebhooks } from "../admin/webhooks.js";
import { may, role } from "../api.js";
import { h } from "../dom.js";
import { empty, tabs } from "../widgets.js";

const TABS = { usage: openUsage, projects: openProjects, storage: openStorage, audit: openAudit, secrets: openSecrets, tokens: openTokens, webhooks: openWebhooks };
const FOR_ADMINS = ["tokens", "webhooks"];

/** A tab gets `show`, which draws under the tabs. It may return what to show until its first reply. */
export function openAdmin(page, tab = "usage") {
  if (!Object.hasOwn(TABS, tab)) return page.fail("Not found", "The dashboard has no such page.");
  const title = `${tab[0].toUpperCase()}${tab.slice(1)}`;
  const show = (...content) => page.show(title, h("h1", "Teams"), tabs(tab, Object.keys(TABS), (name) => `/ui/admin/${name}`), h("div.stack.teams", { key: tab }, content));
  if (FOR_ADMINS.includes(tab) && !may("admin")) {
    return show(h("div.card", empty(`Only admins see ${tab}`, `You are signed in with the role ${role}. Ask an admin, or sign in with an admin's token.`)));
  }
  show(TABS[tab](page, show) ?? h("p.empty", "Loading…"));
}
