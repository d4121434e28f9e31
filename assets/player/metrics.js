// Every reported number, as in decoding/metrics.py. A figure is null where it is undefined.

export const isDelivered = ({ state }) => state === "accepted" || state === "corrected" || state === "bonus";
export const isDrafted = ({ state }) => state === "accepted" || state === "rejected" || state === "discarded";

export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const lengthOf = (span) => span.end - span.start;
export const targetPass = (round) => round.spans.find((span) => span.model === "target");
export const draftPasses = (round) => round.spans.filter((span) => span.model === "draft");
export const secondsOf = (lane) => lane.rounds.at(-1)?.end ?? 0;
export const raceSeconds = (trace) => Math.max(...trace.lanes.map(secondsOf));
export const baselineOf = (trace) => trace.lanes.find((lane) => lane.method === "baseline");
export const deliveredBy = (lane) => lane.rounds.flatMap((round) => round.tokens.filter(isDelivered));

const rateOf = (lane) => (lane.rounds.length ? lane.token_ids.length / secondsOf(lane) : 0);
const isWhole = (lane) => lane.stop_reason === "eos" || lane.stop_reason === "length";

/** For each draft position, how many rounds drafted that far and how many of them had it accepted. */
export function byPosition(rounds) {
  const positions = [];
  for (const round of rounds) {
    round.tokens.filter(isDrafted).forEach((token, position) => {
      positions[position] ??= { drafted: 0, accepted: 0 };
      positions[position].drafted += 1;
      positions[position].accepted += token.state === "accepted";
    });
  }
  return positions;
}

/** Seconds in target passes, in draft passes, and in both at once. */
export function timeSpent(rounds) {
  const spent = { target: 0, draft: 0, overlap: 0 };
  for (const round of rounds) {
    const target = targetPass(round);
    spent.target += lengthOf(target);
    for (const span of draftPasses(round)) {
      spent.draft += lengthOf(span);
      spent.overlap += Math.max(0, Math.min(span.end, target.end) - Math.max(span.start, target.start));
    }
  }
  return spent;
}

function firstDifference(lane, baseline) {
  const [ids, expected] = [lane.token_ids, baseline.token_ids];
  const position = ids.findIndex((id, index) => index < expected.length && id !== expected[index]);
  if (position >= 0) return { position, margin: deliveredBy(baseline)[position].margin };
  if (ids.length === expected.length || !isWhole(lane) || !isWhole(baseline)) return null;
  return { position: Math.min(ids.length, expected.length), margin: null };
}

export function summarise(trace, lane) {
  const baseline = baselineOf(trace);
  const { rounds, token_ids: ids } = lane;
  const positions = byPosition(rounds);
  const total = (key) => sum(positions.map((position) => position[key]));
  const hits = rounds.filter((round) => round.tree).map((round) => round.tree.hit);
  const spent = timeSpent(rounds);
  const difference = baseline ? firstDifference(lane, baseline) : null;
  const comparable = baseline && (difference || (isWhole(lane) && isWhole(baseline)));
  return {
    tokens: ids.length,
    seconds: secondsOf(lane),
    tokens_per_second: rateOf(lane),
    speedup: baseline?.rounds.length && rounds.length ? rateOf(lane) / rateOf(baseline) : null,
    target_passes: rounds.length,
    tokens_per_pass: rounds.length ? ids.length / rounds.length : 0,
    acceptance: positions.length ? total("accepted") / total("drafted") : null,
    acceptance_by_position: positions.map(({ accepted, drafted }) => accepted / drafted),
    hit_rate: hits.length ? sum(hits) / hits.length : null,
    prompt_seconds: trace.prompt_seconds + lane.draft_prompt_seconds,
    target_seconds: spent.target,
    draft_seconds: spent.draft,
    overlap_seconds: spent.overlap,
    identical: comparable ? difference === null : null,
    first_difference: difference,
  };
}
