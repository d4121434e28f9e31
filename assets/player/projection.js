// Re-times a run for other hardware. The rounds and their tokens stay; only what a pass costs changes.
// docs/page.md gives the model and its limits.

import { draftPasses, lengthOf, sum, targetPass } from "./metrics.js";

const mean = (values) => sum(values) / values.length;

/** The passes that had their device to themselves, if there are any. */
function passesOf(trace, pick) {
  const from = (lanes) => lanes.flatMap((lane) => lane.rounds.flatMap(pick));
  const alone = from(trace.lanes.filter((lane) => lane.overlap !== "shared"));
  return alone.length ? alone : from(trace.lanes);
}

/** This run's hardware: seconds for a one-token target pass and for a draft pass, and an extra token's share of the first. */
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

/** The speed-up over one-token passes, as `[low, high]`. The two differ only where CARD would change its schedule. */
export function project(lane, { target, extra, draft, dedicated }) {
  const speedup = (overlaps) => {
    const seconds = lane.rounds.map((round, index) => {
      const checking = target * (1 + extra * Math.max(0, targetPass(round).tokens - 1));
      const drafting = draft * draftPasses(round).length;
      return overlaps(index) ? Math.max(checking, drafting) : checking + drafting;
    });
    return (lane.token_ids.length * target) / sum(seconds);
  };
  const canOverlap = dedicated && lane.method === "card";
  const afterHit = (index) => lane.overlap !== null || lane.rounds[index - 1]?.tree?.hit;
  return [speedup((index) => canOverlap && afterHit(index)), speedup(() => canOverlap)];
}
