// One run's series over one range of steps. After the first reply, only what is new is fetched.

import { fromReply, joined } from "./series.js";

const POINTS = 600;

export class Feed {
  series = new Map();
  #cursors = new Map();

  constructor(page, runId, [from, to] = []) {
    this.read = (names, cursor) => page.get(`/runs/${runId}/metrics`, { names: names.join(","), cursor, from_step: from, to_step: to, max_points: POINTS }, cursor !== undefined);
  }

  async update(names) {
    const groups = Map.groupBy(names, (name) => this.#cursors.get(name));
    const stale = (await Promise.all([...groups].map(([cursor, group]) => this.#fetch(group, cursor)))).flat();
    if (stale.length) await this.#fetch(stale);
  }

  /** Returns the names that have to be read afresh: after a rewind or a correction, or to be put in wider buckets. */
  async #fetch(names, cursor) {
    const reply = await this.read(names, cursor);
    if (reply.rewind_to != null) return names;
    const stale = [];
    for (const [name, points] of Object.entries(reply.series)) {
      const known = cursor === undefined ? null : this.series.get(name);
      if (known && (points.steps[0] <= known.steps.at(-1) || known.steps.length + points.steps.length > 2 * POINTS)) {
        stale.push(name);
        continue;
      }
      if (!known) this.series.set(name, fromReply(points));
      else if (points.steps.length) this.series.set(name, joined(known, fromReply(points)));
      this.#cursors.set(name, reply.cursor);
    }
    return stale;
  }
}
