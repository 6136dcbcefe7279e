// The stretches of the axes that a reader has chosen. They live in the URL, as `brush=LOW~HIGH~AXIS`; an open end is empty.

import { params, setParams } from "../address.js";

const end = (text, open) => (text === "" || Number.isNaN(Number(text)) ? open : Number(text));

/** A map from an axis's name to its low and high ends. */
export function brushes() {
  const written = params("brush").map((one) => one.match(/^([^~]*)~([^~]*)~(.+)$/s)).filter(Boolean);
  return new Map(written.map(([, low, high, name]) => [name, [end(low, -Infinity), end(high, Infinity)]]));
}

/** `shares` are the two ends. One that is at the axis's end is left open, since the metric's axis may grow. */
export function setBrush({ name, scale }, [low, high]) {
  const all = brushes();
  const text = (position) => (Number.isFinite(position) ? position : "");
  if (low <= 0 && high >= 1) all.delete(name);
  else all.set(name, [low > 0 ? scale.at(low) : -Infinity, high < 1 ? scale.at(high) : Infinity]);
  setParams({ brush: [...all].map(([axis, ends]) => `${ends.map(text).join("~")}~${axis}`) });
}

export function sharesOf({ name, scale }, all) {
  const clamp = (position, open) => (Number.isFinite(position) ? Math.min(Math.max(scale.share(position) || 0, 0), 1) : open);
  const [low, high] = all.get(name) ?? [];
  return [clamp(low, 0), clamp(high, 1)];
}

export function isInside(trial, axes, all) {
  return axes.every(({ name, position }) => !all.has(name) || (position(trial) >= all.get(name)[0] && position(trial) <= all.get(name)[1]));
}
