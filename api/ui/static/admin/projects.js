// Each project's share of the cluster, and who may work in it.

import { actionButton, dialog, labelled } from "../actions.js";
import { may, request, withQuery } from "../api.js";
import { h } from "../dom.js";
import { NONE, whole } from "../format.js";
import { empty, meter, select, stackedTable } from "../widgets.js";
import { intro, rowButtons, warnings } from "./parts.js";

const OTHERS = "*";
const pathOf = (name) => `/projects/${encodeURIComponent(name)}`;

export function openProjects(page, show) {
  const refresh = page.poll(async () => {
    const projects = await page.all("/projects");
    const about = ["A project is sure of its quota, and borrows more while devices are idle.", !may("admin") && " Only admins change the rules."];
    const none = () => empty("No projects yet", ["A run names its project with ", h("code", "project:"), " in its spec."]);
    show(
      intro(about, actionButton("Add rules", () => edit(page, null, refresh), { symbol: "plus", tone: "primary", role: "admin" })),
      warnings(projects.flatMap((one) => one.warnings.map((warning) => `${one.name}: ${warning}`))),
      h("section.card.flush", projects.length ? stackedTable(["Project", "Devices held", "Jobs waiting#", "Highest priority#", "Members", ""], projects.map((one) => row(page, one, refresh))) : none()),
    );
  }, 3);
}

function row(page, project, refresh) {
  const { name, quota, held, members } = project;
  const borrowed = quota != null && held > quota && ` (${whole(held - quota)} borrowed)`;
  const use = quota == null ? [whole(held), h("span.muted", ", with no quota")] : [`${whole(held)} of ${whole(quota)}`, borrowed, meter(quota ? held / quota : held, `Quota of ${name} in use`, borrowed && "queued")];
  const reset = () =>
    dialog(`Remove the rules of ${name}?`, h("p", name === OTHERS ? "Projects then have only their own rules." : `Its runs stay. It loses its quota, and gets the priority and the members of ${OTHERS}, if that has any.`), {
      confirm: "Remove the rules",
      tone: "danger",
      act: () => request("DELETE", pathOf(name)).then(refresh),
    });
  return h(
    "tr",
    { key: name },
    h("td.subject", name === OTHERS ? [h("span.name", name), h("small", "where a project has no such rule")] : h("a.name", { href: withQuery("/ui", { project: name }) }, name)),
    h("td.progress", name === OTHERS ? NONE : use),
    h("td.num", name === OTHERS ? NONE : whole(project.waiting)),
    h("td.num", project.max_priority ?? h("span.muted", "any")),
    h("td.wrap", members?.length ? members.join(", ") : h("span.muted", members ? "only admins" : "every member")),
    rowButtons(actionButton("Edit", () => edit(page, project, refresh), { role: "admin" }), project.has_rules && actionButton("Reset", reset, { role: "admin" })),
  );
}

/** A comma parts two names, unless the whole line is a name that is `known`. */
function namesIn(text, known) {
  const names = text.split("\n").flatMap((line) => (known.includes(line.trim()) ? line : line.split(",")));
  return names.map((name) => name.trim()).filter(Boolean);
}

/** It sends only what was changed, so that it neither undoes a colleague's change nor copies a rule of `*`. */
function edit(page, project, refresh) {
  const { quota = null, max_priority: priority = null, members = null } = project ?? {};
  const before = { quota, max_priority: priority, members };
  async function act(values) {
    const number = (text) => (text === "" ? null : Number(text));
    const names = namesIn(values.members, [...(members ?? []), ...(await page.all("/tokens")).map((token) => token.name)]);
    const rules = { quota: number(values.quota ?? ""), max_priority: number(values.priority), members: values.access === "listed" ? names : null };
    const body = Object.fromEntries(Object.entries(rules).filter(([rule, value]) => JSON.stringify(value) !== JSON.stringify(before[rule])));
    if (!project || Object.keys(body).length) return request("PUT", pathOf(project?.name ?? values.name.trim()), { body }).then(refresh);
  }
  const offerNames = (event) => (event.target.form.members.closest("label").hidden = event.target.value !== "listed");
  const fields = [
    !project && labelled("Project", h("input", { name: "name", required: true, maxlength: 200, pattern: ".*\\S.*" }), `${OTHERS} stands for every project that lacks a rule.`),
    project?.name !== OTHERS && labelled("Quota", h("input", { name: "quota", type: "number", min: 0, value: quota ?? "", placeholder: "none" }), "The devices that it is sure of."),
    labelled("Highest priority", h("input", { name: "priority", type: "number", value: priority ?? "", placeholder: "none of its own" }), "None of its jobs counts as higher."),
    labelled("Who may work in it", select({ name: "access", value: members ? "listed" : "all", onchange: offerNames }, [["all", "No list of its own"], ["listed", "Admins, and those listed"]])),
    h("label.field", { hidden: !members }, h("span", "Members"), h("textarea", { name: "members", rows: 4, value: members?.join("\n") ?? "" }), h("small", "The names of their tokens, one a line or with commas.")),
  ];
  dialog(project ? `Rules of ${project.name}` : "Rules for a project", fields, { confirm: "Save", act });
}
