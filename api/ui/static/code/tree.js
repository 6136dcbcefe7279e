// Paths, as folders that open and close.

import { h } from "../dom.js";
import { byName, bytes } from "../format.js";

const MOST_SHOWN = 300; // of one folder, or of what a filter finds

/** `files` are `{path, size}`. `open` is the set of open folders, each with its slash. */
export function tree(files, { chosen, open, choose, flip, isFlat }) {
  const entry = ({ path, size }, name) =>
    h("li", { key: path }, h("button.file", { "aria-current": path === chosen ? "true" : null, title: path, onclick: () => choose(path) }, h("span", name), h("small", bytes(size))));

  function level(members, prefix) {
    const nameOf = ({ path }) => (isFlat ? path : path.slice(prefix.length).match(/^[^/]*\/?/)[0]);
    const groups = [...Map.groupBy(members, nameOf)].sort(([a], [b]) => b.endsWith("/") - a.endsWith("/") || byName(a, b));
    const item = ([name, inside]) => {
      if (!name.endsWith("/")) return entry(inside[0], name);
      const folder = prefix + name;
      return h("li", { key: folder }, h("button.fold", { "aria-expanded": open.has(folder), onclick: () => flip(folder) }, h("span", name.slice(0, -1))), open.has(folder) && level(inside, folder));
    };
    const more = groups.length - MOST_SHOWN;
    return h("ul.bare", groups.slice(0, MOST_SHOWN).map(item), more > 0 && h("li.muted", `and ${more} more; filter to find them`));
  }

  return h("nav.tree", { "aria-label": "Files" }, files.length ? level(files, "") : h("p.muted", "No file matches"));
}

export const foldersOf = (path) => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index + 1));
