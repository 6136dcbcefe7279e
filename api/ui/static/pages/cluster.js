// The nodes, who holds each device, and the jobs that wait for one.

import { actionButton, dialog } from "../actions.js";
import { request } from "../api.js";
import { h } from "../dom.js";
import { counted, duration, secondsBetween, whole } from "../format.js";
import { ACTIVE, badge, card, colour, empty, meter, shape, stackedTable, stat, swatch, when } from "../widgets.js";

const QUEUE_SHOWN = 200;
const KINDS = { r: "run", e: "evaluation", p: "probe", d: "preparation", b: "batch" }; // by an id's first letter
const DEVICES = { cuda: "GPU", cpu: "CPU slot" };

export function openCluster(page) {
  const refresh = page.poll(async () => {
    const [nodes, queue, runs] = await Promise.all([page.all("/nodes"), page.get("/queue", { limit: QUEUE_SHOWN }), page.all("/runs", { state: ACTIVE })]);
    const held = [...new Set(nodes.flatMap((node) => node.devices.map((device) => device.job_id)).filter(Boolean))].sort();
    const holders = new Map(held.map((id, index) => [id, { id, color: colour(index), run: runs.find((run) => run.id === id) }]));
    const none = () => h("div.card", empty("No node has joined", ["Start one with ", h("code", "dalsegno worker"), ". Runs wait until then."]));
    page.show("Cluster", h("h1", "Cluster"), totals(nodes, holders, queue), nodes.length ? h("div.grid", nodes.map((node) => nodeCard(node, holders, refresh))) : none(), queueCard(queue));
  }, 3);
}

function totals(nodes, holders, queue) {
  const devices = nodes.filter((node) => node.state !== "offline").flatMap((node) => node.devices);
  const use = ([kind, all]) => {
    const busy = all.filter((device) => device.job_id).length;
    return stat(`${DEVICES[kind]}s in use`, [whole(busy), h("span.muted", ` / ${whole(all.length)}`)], meter(busy / all.length, `${DEVICES[kind]}s in use`));
  };
  return h(
    "dl.stats.card",
    stat("Nodes ready", [nodes.filter((node) => node.state === "ready").length, h("span.muted", ` / ${nodes.length}`)]),
    [...Map.groupBy(devices, (device) => device.kind)].map(use),
    stat("Jobs on devices", whole(holders.size)),
    stat("Jobs waiting", `${queue.items.length}${queue.next_cursor ? "+" : ""}`),
  );
}

function nodeCard(node, holders, refresh) {
  const path = `/nodes/${encodeURIComponent(node.name)}/drain`;
  const drain = () =>
    dialog(`Drain ${node.name}?`, h("p", "It takes no new job, and its runs save and go back to the queue."), { confirm: "Drain the node", tone: "danger", act: () => request("POST", path).then(refresh) });
  const action =
    (node.state === "ready" && actionButton("Drain", drain, { role: "admin" })) ||
    (node.state === "draining" && actionButton("Undrain", () => request("DELETE", path).then(refresh), { role: "admin" }));

  function cell({ kind, index, job_id: id }) {
    const holder = holders.get(id);
    const title = `${DEVICES[kind]} ${index}: ${holder ? (holder.run?.name ?? id) : "free"}`;
    return h("span.device", { title, class: holder && "held", style: { background: holder?.color } }, index);
  }

  function holderLine([id, devices]) {
    const { color, run } = holders.get(id);
    const name = run ? h("a.name", { href: `/ui/runs/${id}` }, run.name) : h("span", `${KINDS[id[0]]} ${id}`);
    const about = [run?.owner, counted(devices.length, DEVICES[devices[0].kind]), run?.eta_seconds != null && `${duration(run.eta_seconds)} left`];
    return h("div.line", { key: id }, swatch(color), name, h("span.spacer"), h("span.muted", about.filter(Boolean).join(" · ")));
  }

  const byKind = [...Map.groupBy(node.devices, (device) => device.kind)];
  return h(
    "section.card.node",
    { key: node.name, class: node.state },
    h("header", h("h2", node.name), badge(node.state), action),
    h("small", `${node.address} · seen `, when(node.seen_at)),
    node.problems.map((problem) => h("p.problem.warn", problem)),
    byKind.map(([kind, devices]) => h("div", h("small", kind === "cuda" ? (node.gpu_model ?? "GPUs") : "CPU slots"), h("div.devices", devices.map(cell)))),
    [...Map.groupBy(node.devices.filter((device) => device.job_id), (device) => device.job_id)].map(holderLine),
  );
}

function queueCard({ items, next_cursor: more }) {
  function row(job, index) {
    const runId = job.kind === "run" ? job.id : job.run_id;
    const name = job.name ?? `${job.kind} ${job.id}`;
    return h(
      "tr",
      { key: job.id },
      h("td.num.muted", index + 1),
      h("td.title", runId ? h("a.name", { href: `/ui/runs/${runId}` }, name) : name, h("small", `${job.kind} · ${job.owner}`)),
      h("td", shape(job.resources)),
      h("td.num", job.resources.priority),
      h("td.num", duration(Math.round(secondsBetween(job.queued_at)))),
      h("td.wrap.grow", job.reason),
    );
  }
  const rest = more && h("p.muted", `These are the first ${QUEUE_SHOWN}.`);
  return card("Queue", items.length ? [stackedTable(["#", "Job", "Asks for", "Priority#", "Waited#", "Why it waits"], items.map(row)), rest] : h("p.muted", "Nothing is waiting."));
}
