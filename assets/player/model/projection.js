// Re-times a run for other hardware. The rounds and their tokens stay; only what a pass costs changes.
// docs/player.md gives the model and its limits.

/** @import { Lane, Round, Span, Trace } from "./records.js" */
import { draftPasses, lengthOf, sum, targetPass } from "./metrics.js";
import { passesBefore } from "./moment.js";

/**
 * Seconds for a one-token target pass and for a draft pass, and an extra token's share of the first.
 * @typedef {{target: number, extra: number, draft: number, dedicated: boolean}} Hardware
 */

/** @param {number[]} values */
const mean = (values) => sum(values) / values.length;

/**
 * The passes that had their device to themselves, if there are any.
 * @type {(trace: Trace, pick: (round: Round) => Span | Span[]) => Span[]}
 */
function passesOf(trace, pick) {
  /** @param {Lane[]} lanes */
  const from = (lanes) => lanes.flatMap((lane) => lane.rounds.flatMap(pick));
  const alone = from(trace.lanes.filter((lane) => lane.overlap !== "shared"));
  return alone.length ? alone : from(trace.lanes);
}

/** @type {(trace: Trace) => Hardware} */
export function measuredHardware(trace) {
  const passes = passesOf(trace, targetPass);
  const [x, y] = [mean(passes.map((span) => span.tokens - 1)), mean(passes.map(lengthOf))];
  const spread = sum(passes.map((span) => (span.tokens - 1 - x) ** 2));
  const fitted = sum(passes.map((span) => (span.tokens - 1 - x) * (lengthOf(span) - y))) / spread;
  const slope = fitted > 0 && fitted * x < y ? fitted : 0;
  return {
    target: y - slope * x,
    extra: slope / (y - slope * x),
    draft: mean(passesOf(trace, draftPasses).map(lengthOf)) || 0,
    dedicated: trace.lanes.some((lane) => lane.overlap === "dedicated"),
  };
}

/**
 * Whether a lane drafted while its target checked, or keeps a tree that would let it.
 * @param {Lane} lane
 */
export const canOverlap = (lane) => lane.overlap !== null || lane.rounds.some((round) => round.tree);

/**
 * The speed-up over one-token passes, as `[low, high]`. They differ only where a lane that took turns would overlap.
 * @type {(lane: Lane, hardware: Hardware) => number[]}
 */
export function project(lane, { target, extra, draft, dedicated }) {
  /** @param {(round: Round, index: number) => number} hidden How many draft passes run beside the target's. */
  const speedup = (hidden) => {
    const seconds = lane.rounds.map((round, index) => {
      const checking = target * (1 + extra * Math.max(0, targetPass(round).tokens - 1));
      const beside = dedicated && canOverlap(lane) ? hidden(round, index) : 0;
      return draft * (draftPasses(round).length - beside) + Math.max(checking, draft * beside);
    });
    return (lane.token_ids.length * target) / sum(seconds);
  };
  /** @param {Round} round */
  const all = (round) => draftPasses(round).length;
  if (lane.overlap) return Array(2).fill(speedup((round) => all(round) - passesBefore(round).length));
  return [speedup((round, index) => (lane.rounds[index - 1]?.tree?.hit ? all(round) : 0)), speedup(all)];
}
