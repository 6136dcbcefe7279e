// A run's log: the newest lines first fetched, then followed by cursor.

import { actionButton } from "../actions.js";
import { param, setParams } from "../address.js";
import { element, h, render } from "../dom.js";
import { clock } from "../format.js";
import { empty, searchBox, select, toggle } from "../widgets.js";

const BATCH = 500;
const MOST_LINES = 5000; // while following
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

const tone = (text) => (/Error\b|\b(error|traceback|failed)\b/i.test(text) ? "bad" : /warning\b/i.test(text) ? "warn" : null);

export function logsTab(context) {
  const { page } = context;
  let lines = [];
  let asked, hasEarlier;
  const isFollowing = () => param("follow") !== "0";
  const fetchLines = (query) => page.get(`/runs/${context.run.id}/logs`, { ...JSON.parse(asked), limit: BATCH, ...query });

  const pane = element("div.log.card", { tabindex: 0, role: "log", "aria-live": "off", "aria-label": "Log", onscroll });
  const toEnd = () => isFollowing() && (pane.scrollTop = pane.scrollHeight);
  const resizing = new ResizeObserver(toEnd);
  resizing.observe(pane);
  page.signal.addEventListener("abort", () => resizing.disconnect());

  function onscroll() {
    const isAtEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 30;
    if (isFollowing() && !isAtEnd) change({ follow: "0" });
  }

  function change(changes) {
    setParams(changes);
    context.draw();
    context.refresh();
  }

  async function earlier() {
    const filters = asked;
    const reply = await fetchLines({ newest_first: true, cursor: lines[0].id });
    if (filters !== asked || reply.items[0]?.id >= lines[0].id) return;
    const fromEnd = pane.scrollHeight - pane.scrollTop;
    [lines, hasEarlier] = [[...reply.items.reverse(), ...lines], reply.next_cursor != null];
    change({ follow: "0" });
    pane.scrollTop = pane.scrollHeight - fromEnd;
  }

  async function load() {
    const filters = JSON.stringify({ rank: param("rank"), attempt: param("attempt") });
    if (filters !== asked) [asked, lines] = [filters, []];
    if (lines.length) {
      const reply = await fetchLines({ cursor: lines.at(-1).id });
      lines.push(...reply.items);
      if (reply.next_cursor) context.refresh();
      if (isFollowing() && lines.length > MOST_LINES) [lines, hasEarlier] = [lines.slice(-MOST_LINES), true];
    } else {
      const reply = await fetchLines({ newest_first: true });
      [lines, hasEarlier] = [reply.items.reverse(), reply.next_cursor != null];
    }
  }

  function view() {
    const { attempts } = context.run;
    const ranks = Math.max(0, ...attempts.map((attempt) => attempt.nodes.length * attempt.processes_per_node));
    const menu = (name, values) =>
      select({ key: name, "aria-label": name, value: param(name), onchange: (event) => change({ [name]: event.target.value }) }, [["", `Every ${name}`], ...values.map((one) => [one, `${name} ${one}`])]);
    const shown = lines.filter(({ text }) => text.toLowerCase().includes(param("find").toLowerCase()));
    const origin = ({ attempt, rank }) => `${attempts.length > 1 ? `#${attempt} ` : ""}${rank == null ? "launcher" : `rank ${rank}`}`;
    const row = (line) => h("div.entry", { key: line.id, class: tone(line.text) }, h("time", clock(line.time)), h("span.origin", origin(line)), h("span", line.text.replace(TERMINAL_CODES, "")));
    const none = () => (lines.length ? empty("No loaded line matches") : empty("No output yet", "What the ranks print appears here."));
    render(pane, hasEarlier && actionButton("Load earlier lines", earlier, { role: "viewer" }), shown.length ? shown.map(row) : none());
    toEnd();
    const bar = [
      searchBox("Filter the loaded lines", param("find"), (find) => change({ find })),
      menu("rank", [...Array(ranks).keys()]),
      menu("attempt", attempts.map((attempt) => attempt.number)),
      toggle("Follow", isFollowing(), (on) => change({ follow: on ? null : "0" })),
    ];
    return [h("div.toolbar", bar), pane];
  }

  return { load, view };
}
