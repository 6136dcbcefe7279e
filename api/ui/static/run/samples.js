// A run's samples by step, alone or beside those of another step or run.

import { param, setParams } from "../address.js";
import { h } from "../dom.js";
import { unlessGone } from "../gone.js";
import { Gallery } from "../samples/gallery.js";
import { select } from "../widgets.js";

export function samplesTab(context) {
  const { page } = context;
  const gallery = new Gallery(page);
  let peers, lost;

  async function load() {
    const { run } = context;
    peers ??= (await page.get("/runs", { method: run.method, limit: 50 })).items;
    const beside = param("beside");
    const other = beside && (beside === run.id ? run : await unlessGone(page.get(`/runs/${encodeURIComponent(beside)}`)));
    if (beside && !other) {
      [lost, peers] = [beside, peers.filter((peer) => peer.id !== beside)];
      setParams({ beside: null, b: null });
    } else if (other) lost = null;
    if (other && !peers.some((peer) => peer.id === other.id)) peers.push(other);
    await unlessGone(gallery.show(other ? [run, other] : [run]));
  }

  function view() {
    const { run } = context;
    const others = peers.filter((peer) => peer.id !== run.id).map((peer) => [peer.id, `${peer.name} (${peer.id})`]);
    const onchange = (event) => (setParams({ beside: event.target.value, b: null }), context.refresh());
    const menu = select({ value: param("beside"), onchange }, [["", "nothing"], [run.id, "another step of this run"], ...others]);
    return [h("div.toolbar", h("label.inline", "Side by side with", menu)), lost && h("div.callout", `The run ${lost} that stood beside this one is gone.`), gallery.element];
  }

  return { load, view };
}
