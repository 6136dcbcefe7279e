// Numbers and times, as people read them.

export const NONE = "–";
export const whole = (value) => value.toLocaleString("en-US");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.1 ? 1 : 0)}%`;
export const compact = (value) => value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** Also takes the strings in which the API sends what is not finite. */
export function number(value) {
  if (value == null) return NONE;
  const size = Math.abs(value);
  if (!Number.isFinite(size)) return String(value);
  if (size >= 1e9 || (size > 0 && size < 1e-3)) return value.toExponential(2);
  return size >= 1000 || Number.isInteger(value) ? whole(Math.round(value)) : value.toPrecision(4);
}

export function bytes(count) {
  const power = Math.min(Math.floor(Math.log10(Math.max(count, 1)) / 3), 4);
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds == null) return NONE;
  if (seconds > 0 && seconds < 0.9995) return `${Number((1000 * seconds).toPrecision(seconds < 0.1 ? 2 : 3))} ms`;
  if (seconds < 10) return `${Number(seconds.toFixed(1))} s`;
  const total = Math.round(seconds);
  const parts = [[total / 86400, "d"], [(total / 3600) % 24, "h"], [(total / 60) % 60, "min"], [total % 60, "s"]];
  const first = parts.findIndex(([count]) => count >= 1);
  const shown = parts.slice(first, first + 2).filter(([count]) => count >= 1);
  return shown.map(([count, unit]) => `${Math.floor(count)} ${unit}`).join(" ");
}

export const secondsBetween = (from, to) => ((to ? Date.parse(to) : Date.now()) - Date.parse(from)) / 1000;

export function ago(time) {
  const seconds = secondsBetween(time);
  return seconds < 60 ? "just now" : `${duration(seconds).split(" ").slice(0, 2).join(" ")} ago`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const MOMENT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
export const clock = (time) => CLOCK.format(new Date(time));
export const moment = (time) => MOMENT.format(new Date(time));

export const byName = new Intl.Collator("en", { numeric: true }).compare;
export const words = (text) => text.split(",").map((word) => word.trim()).filter(Boolean);
