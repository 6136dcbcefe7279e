// What charts go by: steps, or one of three kinds of time in seconds. A scale puts one run's steps on an axis.

import { clock, duration, moment, whole } from "../format.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86_400];
const TICK_SECONDS = [0.01, 0.05, 0.1, 0.2, 0.5, ...[1, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)), ...[1, 2, 3, 6, 12].map((count) => count * HOUR), ...[1, 2, 7, 14, 28].map((count) => count * DAY)];
const DATE = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });
const HOUR_AND_MINUTE = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });

const hundredths = (seconds) => Math.round(100 * seconds) / 100;
const offsetAt = (seconds) => MINUTE * new Date(1000 * seconds).getTimezoneOffset();

/**
 * Gives a series `x` and `followsPause`, and drops the points that have no place. `pauses` are the steps at which time
 * went by. The result is kept, since a chart redraws for any series that is new to it.
 */
function placing(place, pauses = []) {
  const known = new WeakMap();
  return (series) => {
    if (!known.has(series)) {
      const x = series.steps.map((step) => place(step));
      const followsPause = series.steps.map((step, index) => pauses.some((pause) => series.steps[index - 1] <= pause && pause < step));
      known.set(series, Object.fromEntries(Object.entries({ ...series, x, followsPause }).map(([name, column]) => [name, column.filter((_, index) => x[index] !== undefined)])));
    }
    return known.get(series);
  };
}

const STEP_SCALE = { place: (step) => step, placed: placing((step) => step), stepsWithin: (range) => range, ends: (run) => [0, run.step] };

/** `times` are those of a clock's `steps`. A step that the run went on from has two: when it was made, and `isLeaving` it. */
function timeScale(steps, times) {
  function place(step, isLeaving = false) {
    const next = steps.findIndex((one) => one >= step);
    if (steps[next] === step) return times[isLeaving ? steps.lastIndexOf(step) : next];
    return next > 0 ? times[next - 1] + ((times[next] - times[next - 1]) * (step - steps[next - 1])) / (steps[next] - steps[next - 1]) : undefined;
  }
  const stepsWithin = ([from, to]) => [steps[times.findLastIndex((time) => time <= from)], steps[times.findIndex((time) => time >= to)]];
  const pauses = steps.filter((step, index) => step === steps[index - 1] && times[index] > times[index - 1]);
  return { place, placed: placing(place, pauses), stepsWithin, ends: () => (times.length ? [times[0], times.at(-1)] : []) };
}

/** Round times, as many as fit. `shift` makes them round in the reader's zone. */
function timeTicks([from, to], width, text, shift = 0) {
  const least = (to - from) / Math.min(width / 85, 8);
  const apart = TICK_SECONDS.find((seconds) => seconds >= least) ?? Math.ceil(least / DAY) * DAY;
  const first = Math.ceil((from - shift) / apart);
  const tickvals = Array.from({ length: Math.floor((to - shift) / apart) - first + 1 }, (_, index) => hundredths((first + index) * apart + shift));
  return { tickmode: "array", tickangle: 0, tickvals, ticktext: tickvals.map((seconds) => text(seconds, apart)) };
}

/** As on a stopwatch once it passes a minute, so that close ticks never read the same. */
function elapsed(seconds, apart) {
  const [fraction, two] = [apart < 1 ? (seconds % 1).toFixed(apart < 0.1 ? 2 : 1).slice(1) : "", (count) => String(Math.floor(count) % 60).padStart(2, "0")];
  if (!seconds) return "0";
  if (seconds < MINUTE) return `${Number(seconds.toFixed(2))} s`;
  if (apart >= HOUR || (apart >= MINUTE && seconds < DAY)) return duration(seconds);
  return `${seconds >= HOUR ? `${Math.floor(seconds / HOUR)}:${two(seconds / MINUTE)}` : Math.floor(seconds / MINUTE)}:${two(seconds)}${fraction}`;
}

function timeOfDay(seconds, apart) {
  const isMidnight = (seconds - offsetAt(seconds)) % DAY === 0;
  if (apart >= DAY || isMidnight) return DATE.format(1000 * seconds);
  return apart >= MINUTE ? HOUR_AND_MINUTE.format(1000 * seconds) : clock(1000 * seconds);
}

const TIME = { param: "seconds", grain: 0.01, round: hundredths };

// `field` is how an end of the range is typed.
export const STEPS = {
  title: "step",
  param: "steps",
  grain: 1,
  round: Math.round,
  scale: () => STEP_SCALE,
  ticks: ([from, to]) => ({ tickformat: to - from > to / 10 && to >= 1e4 ? "~s" : ",~f" }),
  where: (step) => `step ${whole(step)}`,
  field: { label: "Steps", noun: "step", props: { type: "number", min: 0 }, write: String, read: Number },
};

const SINCE_THE_START = {
  ...TIME,
  ticks: (range, width) => timeTicks(range, width, elapsed),
  where: (step, seconds) => `step ${whole(step)} after ${duration(seconds)}`,
  field: { label: "Minutes", noun: "minute", props: { type: "number", min: 0, step: "any" }, write: (seconds) => String(Number((seconds / MINUTE).toFixed(3))), read: (text) => MINUTE * text },
};

export const AXES = {
  training: { ...SINCE_THE_START, title: "training time", scale: ({ steps, training }) => timeScale(steps, training) },
  wall: { ...SINCE_THE_START, title: "time since the start", scale: ({ steps, wall }) => timeScale(steps, wall.map((time) => time - wall[0])) },
  date: {
    ...TIME,
    title: "date and time",
    grain: 5,
    scale: ({ steps, wall }) => timeScale(steps, wall),
    ticks: (range, width) => timeTicks(range, width, timeOfDay, offsetAt(range[0])),
    where: (step, seconds) => `step ${whole(step)} on ${moment(1000 * seconds)}`,
    field: {
      label: "From",
      noun: "moment",
      props: { type: "datetime-local", step: 1 },
      write: (seconds) => new Date(1000 * (seconds - offsetAt(seconds))).toISOString().slice(0, 19),
      read: (text) => Date.parse(text) / 1000,
    },
  },
};
