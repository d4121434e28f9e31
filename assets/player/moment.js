// Where a lane stands at a given time.

import { isMain } from "./methods.js";
import { draftPasses, isDrafted, lengthOf, targetPass } from "./metrics.js";

/** How many rounds have ended by `time`. */
export function roundsDone(rounds, time) {
  let [low, high] = [0, rounds.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rounds[middle].end <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** How many of a round's drafted tokens are known, after `passes` of its draft passes. */
function knownDrafts(method, passes, checking) {
  if (checking || (method === "pard" && passes > 0)) return Infinity;
  return method === "speculative" ? passes : 0;
}

/**
 * The round under the playhead. It is `resolved` at its very end, where stepping stops, and stays so if it is the last.
 * `key` changes whenever the picture does, apart from the passes' progress.
 */
export function momentOf(lane, time) {
  const done = roundsDone(lane.rounds, time);
  const resolved = done > 0 && (done === lane.rounds.length || lane.rounds[done - 1].end === time);
  const index = resolved ? done - 1 : done;
  const round = lane.rounds[index];
  if (!round) return { time, done, index, round, ghosts: [], key: "empty" };
  const passes = draftPasses(round).filter((span) => span.end <= time).length;
  const checking = time >= targetPass(round).start;
  const ghosts = resolved ? [] : round.tokens.filter(isDrafted).slice(0, knownDrafts(lane.method, passes, checking));
  return {
    time,
    done,
    index,
    round,
    resolved,
    passes,
    checking,
    ghosts,
    key: [index, passes, checking, resolved].join(),
  };
}

/** The typical length of a round in the main lanes, or in the others if there are none. */
export function typicalRound(trace) {
  const ran = trace.lanes.filter((lane) => lane.rounds.length);
  const lengths = (ran.some(isMain) ? ran.filter(isMain) : ran).flatMap((lane) => lane.rounds.map(lengthOf));
  return lengths.sort((a, b) => a - b)[lengths.length >> 1] ?? 1;
}

/** The next end of a round, or of a pass, from `time`. The control lanes count once the main lanes have finished. */
export function nextStop(trace, time, direction, byPass) {
  const ends = (round) => (byPass ? [...round.spans.map((span) => span.end), round.end] : [round.end]);
  const stops = (lanes) => lanes.flatMap((lane) => lane.rounds.flatMap(ends)).sort((a, b) => a - b);
  const main = stops(trace.lanes.filter(isMain));
  const all = [0, ...main, ...stops(trace.lanes).filter((stop) => stop > (main.at(-1) ?? 0))];
  return (direction > 0 ? all.find((stop) => stop > time) : all.findLast((stop) => stop < time)) ?? time;
}
