// Who leads one race, and who is too close to call. decoding/trace/standing.py has the same rule.

/** @import { Lane, Trace } from "./records.js" */
import { lengthOf, median, rateOf, secondsOf, sum, targetPass } from "./metrics.js";

const LEAST_GAP = 0.05;
const FEWEST_ROUNDS = 3;
const UNKNOWN_NOISE = 0.1;
const Z_95 = 1.96;

/**
 * The standard error of a lane's time, as a share of it. Target passes of one size should all take the same time.
 * @param {Lane} lane
 */
export function noise(lane) {
  if (lane.rounds.length < FEWEST_ROUNDS) return UNKNOWN_NOISE;
  /** @type {Map<number, number[]>} */
  const bySize = new Map();
  for (const span of lane.rounds.map(targetPass)) {
    if (!bySize.has(span.tokens)) bySize.set(span.tokens, []);
    bySize.get(span.tokens)?.push(lengthOf(span));
  }
  const residuals = [...bySize.values()].flatMap((lengths) => {
    const usual = median(lengths);
    return lengths.map((length) => length - usual);
  });
  const n = residuals.length;
  const mean = sum(residuals) / n;
  const variance = sum(residuals.map((residual) => (residual - mean) ** 2)) / (n - 1);
  return Math.sqrt(n * variance) / secondsOf(lane);
}

/** @type {(one: Lane, other: Lane) => boolean} */
export function isTie(one, other) {
  const margin = Math.max(LEAST_GAP, Z_95 * Math.hypot(noise(one), noise(other)));
  return Math.abs(rateOf(one) - rateOf(other)) <= margin * Math.min(rateOf(one), rateOf(other));
}

/**
 * The lanes that ran, fastest first.
 * @param {Trace} trace
 */
export const ranking = (trace) =>
  trace.lanes.filter((lane) => lane.rounds.length).sort((a, b) => rateOf(b) - rateOf(a));

/**
 * The fastest lane, and all that tie with it.
 * @param {Trace} trace
 */
export const leaders = (trace) => ranking(trace).filter((lane, _, [fastest]) => isTie(lane, fastest));
