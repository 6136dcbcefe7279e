// A series as columns: `steps`, `values`, and for each point the `min`, `max` and `nonfinite` count of its bucket.

const finite = (value) => (Number.isFinite(value) ? value : null);

export function fromReply({ steps, values, min = values, max = values, nonfinite }) {
  return {
    steps,
    values: values.map(finite),
    min: min.map(finite),
    max: max.map(finite),
    nonfinite: nonfinite ?? values.map((value) => Number(!Number.isFinite(value))),
  };
}

export function joined(series, more) {
  return Object.fromEntries(Object.entries(series).map(([column, values]) => [column, values.concat(more[column])]));
}

/**
 * A mean with weights that fall off to both sides, so the curve does not lag. `amount` is from 0 to 1. Its reach is a
 * share of the steps shown, so runs that log at different rates are smoothed alike.
 */
export function smoothed({ steps, values }, amount, span) {
  const reach = 0.05 * span * amount ** 2;
  // The axis of a constant series would zoom in on rounding errors.
  if (!reach || values.every((value) => value === values[0])) return values;
  const sweep = (indices) => {
    const sums = [];
    let [sum, weight, previous] = [0, 0, steps[indices[0]]];
    for (const index of indices) {
      const kept = Math.exp(-Math.abs(steps[index] - previous) / reach);
      [sum, weight, previous] = [sum * kept + (values[index] ?? 0), weight * kept + (values[index] === null ? 0 : 1), steps[index]];
      sums[index] = [sum, weight];
    }
    return sums;
  };
  const [before, after] = [sweep([...steps.keys()]), sweep([...steps.keys()].reverse())];
  const mean = (value, index) => (before[index][0] + after[index][0] - value) / (before[index][1] + after[index][1] - 1);
  return values.map((value, index) => (value === null ? null : mean(value, index)));
}

/** The index of the point that is closest to `step`. */
export function nearest(steps, step) {
  const after = steps.findIndex((one) => one >= step);
  if (after < 0) return steps.length - 1;
  return after > 0 && step - steps[after - 1] < steps[after] - step ? after - 1 : after;
}
