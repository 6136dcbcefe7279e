// Source text, with numbered lines and a little colour.

import { h } from "../dom.js";

const KEYWORDS = "and as assert async await break class continue def del elif else except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield";
// Each alternative runs to its end or the line's, and never fails late, so the time stays linear.
const STRING = String.raw`"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?`;
const NUMBER = String.raw`(?<![\w.])\d[\d_.]*(?:e-?\d+)?`;
const tokens = (kinds) => new RegExp(Object.entries(kinds).map(([kind, pattern]) => `(?<${kind}>${pattern})`).join("|"), "gm");
const PYTHON = tokens({
  comment: "#.*",
  string: String.raw`"""[^]*?(?:"""|(?![^]))|'''[^]*?(?:'''|(?![^]))|${STRING}`,
  keyword: String.raw`\b(?:${KEYWORDS.replaceAll(" ", "|")})\b`,
  constant: String.raw`\b(?:True|False|None)\b|${NUMBER}`,
});
const SETTINGS = tokens({ comment: String.raw`(?<!\S)#.*`, string: String.raw`(?<!\w)(?:${STRING})`, constant: String.raw`\b(?:true|false|null)\b|${NUMBER}` });

/** The lines of a text, each as a list of views. A token may span lines. */
function coloured(path, text) {
  const pattern = /\.pyi?$/.test(path) ? PYTHON : /\.(ya?ml|toml|json|cfg|ini|sh|lock)$/.test(path) ? SETTINGS : null;
  const lines = [[]];
  const add = (piece, kind) =>
    piece.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      lines.at(-1).push(kind && part ? h("span", { class: kind }, part) : part);
    });
  let end = 0;
  for (const match of pattern ? text.matchAll(pattern) : []) {
    add(text.slice(end, match.index));
    add(match[0], Object.keys(match.groups).find((kind) => match.groups[kind] !== undefined));
    end = match.index + match[0].length;
  }
  add(text.slice(end));
  return lines;
}

const listing = (label, rows) => h("div.lines", { tabindex: 0, role: "region", "aria-label": label }, h("div", rows));

export function source(path, text) {
  const lines = coloured(path, text.replace(/\r\n?/g, "\n").replace(/\n$/, ""));
  return listing(path, lines.map((line, index) => h("div.row", h("i", { "data-line": index + 1 }), h("code", line))));
}

/** `hunks` are the lines of a unified diff. */
export function patch(path, hunks) {
  let before, after;
  function row(line) {
    const start = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    if (start) [before, after] = start.slice(1).map(Number);
    const kind = { "+": "added", "-": "removed", "@": "hunk" }[line[0]];
    const numbers = start ? [null, null] : [kind === "added" ? null : before++, kind === "removed" ? null : after++];
    return h("div.row", { class: kind }, numbers.map((one) => h("i", { "data-line": one })), h("code", line));
  }
  return listing(`Changes in ${path}`, hunks.map(row));
}
