// Scales: where a value lies on an axis, as a share from 0 to 1, and the values that an axis is labelled with.

import { number } from "../format.js";
import { scalar } from "../specs.js";

/** A searched value, in few characters. */
export const brief = (value) => (typeof value === "number" ? (Number.isInteger(value) || Math.abs(value) >= 1000 ? number(value) : short(Number(value.toPrecision(4)))) : scalar(value));
const short = (value) => (Math.abs(value) < 1e-3 ? value.toExponential() : String(value));

function roundValues(low, high, isWhole) {
  const power = 10 ** Math.floor(Math.log10((high - low) / 6));
  const gap = Math.max([1, 2, 5, 10].map((factor) => factor * power).find((one) => (high - low) / one <= 6.5), isWhole ? 1 : 0);
  const first = Math.ceil(low / gap);
  return Array.from({ length: Math.floor(high / gap + 1e-9) - first + 1 }, (_, index) => Number(((first + index) * gap).toPrecision(12)));
}

function powers(low, high) {
  const exponents = roundValues(Math.log10(low), Math.log10(high), true);
  if (exponents.length > 2) return exponents.map((exponent) => Number(`1e${exponent}`));
  const near = [0, 1, 2, 3].flatMap((more) => [1, 2, 5].map((digit) => Number(`${digit}e${Math.floor(Math.log10(low)) + more}`)));
  const inside = near.filter((value) => value >= low && value <= high);
  return inside.length > 2 ? inside : roundValues(low, high);
}

/** `position` is what a brush holds: the value itself, or the index of a choice. `keyStep` is a share. */
export function interval(low, high, { isLog = false, isWhole = false } = {}) {
  const [to, from] = isLog ? [Math.log, Math.exp] : [Number, Number];
  const span = to(high) - to(low);
  const digits = Math.min(3 + Math.max(Math.ceil(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / (high - low))), 0), 17);
  const at = (share) => from(to(low) + share * span);
  return {
    isLog,
    position: (value) => value,
    share: (position) => (to(position) - to(low)) / span,
    at: (share) => (isWhole ? Math.round(at(share)) : Number(at(share).toPrecision(digits))),
    text: brief,
    ticks: isLog ? powers(low, high) : roundValues(low, high, isWhole),
    keyStep: isWhole ? Math.max(1 / span, 0.05) : 0.05,
  };
}

/** One that holds these values, with some room. It is logarithmic only if they all lie above zero. */
export function around(values, isLog = false) {
  const finite = values.filter(Number.isFinite);
  if (!finite.length) return interval(0, 1);
  const [low, high] = [finite.reduce((a, b) => Math.min(a, b)), finite.reduce((a, b) => Math.max(a, b))];
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  if (isLog && low > 0 && !isFlat) return interval(low / (high / low) ** 0.04, high * (high / low) ** 0.04, { isLog });
  const room = isFlat ? Math.abs(high) / 2 || 1 : 0.04 * high - 0.04 * low;
  return interval(low - room, high + room);
}

function choices(values) {
  const isNumeric = values.every((value) => typeof value === "number");
  const ordered = [...new Map((isNumeric ? values.toSorted((a, b) => a - b) : values).map((value) => [scalar(value), value]))];
  const last = ordered.length - 1;
  return {
    position: (value) => ordered.findIndex(([key]) => key === scalar(value)),
    share: (index) => (last ? index / last : 0.5),
    at: (share) => Math.round(share * last),
    text: (index) => (ordered[index] ? brief(ordered[index][1]) : ""),
    ticks: [...ordered.keys()].filter((index) => index % Math.ceil(ordered.length / 10) === 0),
    keyStep: 1 / Math.max(last, 1),
  };
}

/** The scale of a field of a search's space. A list that was written as text is known by the values that were tried. */
export function ofRange(range, tried) {
  const [kind, low, high] = typeof range === "string" ? range.trim().split(":") : [];
  if (["log", "uniform", "int"].includes(kind)) return interval(Number(low), Number(high), { isLog: kind === "log", isWhole: kind === "int" });
  return choices([...(Array.isArray(range) ? range : []), ...tried]);
}
