// What a view gets from the shell: a place to draw, and requests that end when the reader leaves.

import { Refusal, request, Unreachable, withQuery } from "./api.js";
import { toast } from "./actions.js";
import { h, render } from "./dom.js";
import { empty } from "./widgets.js";

const HIDDEN_SECONDS = 30;

export class Page {
  #leaving = new AbortController();
  signal = this.#leaving.signal;

  /** Views of one `kind` patch each other, so a run's header stands still while its tabs change. */
  constructor(kind) {
    this.kind = kind;
  }

  close() {
    this.#leaving.abort();
  }

  show(title, ...content) {
    if (this.signal.aborted) return;
    document.title = `${title} · Dal Segno`;
    render(document.getElementById("main"), h("div.page", { key: this.kind }, content));
  }

  /** If it `mayShare`, an answer that another page got in the last second will do. */
  get(path, params, mayShare = false) {
    return request("GET", withQuery(path, params), { signal: this.signal, headers: mayShare ? { "Cache-Control": "max-age=1" } : {} });
  }

  /** The items of every page of a list, from `params.cursor` on. */
  async all(path, params = {}) {
    const items = [];
    let { cursor } = params;
    do {
      const reply = await this.get(path, { ...params, limit: 1000, cursor });
      items.push(...reply.items);
      cursor = reply.next_cursor;
    } while (cursor);
    return items;
  }

  /** Repeats `work`, never twice at once, until the page closes. It is told whether only time has passed. Returns a function that asks for a turn now. */
  poll(work, seconds) {
    let wake, timer;
    let isDue = true;
    const refresh = () => {
      isDue = true;
      wake?.();
    };
    document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal: this.signal });
    queueMicrotask(async () => {
      while (!this.signal.aborted) {
        const isRoutine = !isDue;
        isDue = false;
        try {
          await work(isRoutine);
        } catch (error) {
          this.#explain(error);
        }
        if (isDue) continue;
        await new Promise((resolve) => {
          wake = resolve;
          timer = setTimeout(resolve, 1000 * (document.hidden ? HIDDEN_SECONDS : seconds));
        });
        clearTimeout(timer);
      }
    });
    return refresh;
  }

  fail(title, message) {
    this.show(title, empty(title, message, h("a.button", { href: "/ui" }, "All runs")));
    this.close();
  }

  #explain(error) {
    if (this.signal.aborted || error instanceof Unreachable) return;
    if (!(error instanceof Refusal)) reportError(error);
    else if (error.status === 404) this.fail("Not found", error.message);
    else if (error.status === 422) this.fail("This link is not valid", error.message);
    else toast(error.message, "bad");
  }
}
