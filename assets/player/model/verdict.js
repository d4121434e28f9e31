// Who won this race and why, and whether the lanes wrote the same text.

/** @import { Lane, Trace } from "./records.js" */
/** @import { Words } from "./narration.js" */
import { count, duration, list, quoted, rate, times } from "../format.js";
import { baselineOf, deliveredBy, firstDifference, rateOf, secondsOf } from "./metrics.js";
import { isTie, leaders, ranking } from "./standing.js";

// A lane's speed is exactly its tokens a round over a round's time, so those two figures are the reason for any result.
/** @param {Lane} lane */
const tokensPerRound = (lane) => lane.token_ids.length / lane.rounds.length;
/** @param {Lane} lane */
const roundTime = (lane) => secondsOf(lane) / lane.rounds.length;
/** @param {Lane[]} lanes */
const names = (lanes) => list(lanes.map(({ label }) => label));

/**
 * The lane that others are measured against: the baseline, or else the slowest.
 * @param {Trace} trace
 */
export function yardstick(trace) {
  const baseline = baselineOf(trace);
  return baseline?.rounds.length ? baseline : ranking(trace).at(-1);
}

/** @type {(winner: Lane, other: Lane) => string} */
function reason(winner, other) {
  // The words compare the figures as they are shown.
  const [ours, theirs] = [winner, other].map((lane) => rate(tokensPerRound(lane)));
  const [more, quicker] = [Number(ours) > Number(theirs), roundTime(winner) < roundTime(other)];
  const tokens = `${ours} against ${theirs}`;
  const time = `${duration(roundTime(winner))} against ${duration(roundTime(other))}`;
  if (more && quicker) return `It got more tokens a round than ${other.label} (${tokens}), in less time (${time}).`;
  if (more)
    return `It got more tokens a round than ${other.label} (${tokens}), which paid for longer rounds (${time}).`;
  const each = ours === theirs ? "with as many tokens" : "which made up for fewer tokens";
  return `Its rounds were quicker than those of ${other.label} (${time}), ${each} in each (${tokens}).`;
}

/** @type {(trace: Trace) => Words} */
export function verdictWords(trace) {
  const [ranked, front, against] = [ranking(trace), leaders(trace), yardstick(trace)];
  const [first, second] = ranked;
  if (!against) return ["The race stopped before any lane finished a round.", ""];
  const speed = `${rate(rateOf(first))} tokens/s`;
  if (!second)
    return [`${first.label} ran alone, at ${speed}.`, `It got ${rate(tokensPerRound(first))} tokens a round.`];

  const stopped = trace.lanes.some((lane) => lane.stop_reason === "cancelled");
  const losers = ranked.filter((lane) => against.baseline && rateOf(lane) < rateOf(against) && !isTie(lane, against));
  const slowdown = losers.length ? ` ${names(losers)} ran slower than ${against.label}: guessing didn't pay.` : "";
  /** @type {(lane: Lane) => string} */
  const gain = (lane) => times(rateOf(lane) / rateOf(against));
  const [slowest, measured] = [front[front.length - 1], !front.includes(against)];

  if (front.length === 1) {
    const verb = stopped ? "led when this race was stopped" : "won this race";
    const score = measured ? `${gain(first)} as fast as ${against.label}` : `at ${speed}`;
    return [`${first.label} ${verb}, ${score}.`, reason(first, second) + slowdown];
  }
  const verb = stopped ? "were level when this race was stopped" : "tied in this race";
  const range = [...new Set([gain(slowest), gain(first)])].join(" to ");
  const score = measured ? `${range} as fast as ${against.label}` : `at about ${speed}`;
  const rounds = front.slice(0, 3).map((lane, at) => {
    const [tokens, time] = [rate(tokensPerRound(lane)), duration(roundTime(lane))];
    return at ? `${lane.label} ${tokens} in ${time}` : `${lane.label} got ${tokens} tokens in a round of ${time}`;
  });
  return [`${names(front)} ${verb}, ${score}.`, `Too close to call: ${list(rounds)}.${slowdown}`];
}

/**
 * Whether the lanes wrote the same token ids as the baseline, or without one as the first lane.
 * @type {(trace: Trace) => {kind: "identical" | "differs" | "unknown", text: string, differences: string[]}}
 */
export function sameness(trace) {
  const reference = baselineOf(trace) ?? trace.lanes[0];
  const others = trace.lanes.filter((lane) => lane !== reference);
  const differences = others.flatMap((lane) => {
    const difference = firstDifference(lane, reference);
    if (!difference) return [];
    const { position, margin } = difference;
    const [found, expected] = [lane, reference]
      .map((each) => deliveredBy(each).at(position))
      .map((token) => (token ? quoted(token.text) : "nothing more"));
    const gap = margin === null ? "" : ` The target's logit margin there was ${margin}.`;
    return [
      `${lane.label} first differs at token ${position + 1}: ${found} where ${reference.label} has ${expected}.${gap} ` +
        "From there on the two lanes timed different text.",
    ];
  });
  if (differences.length) return { kind: "differs", text: "≠ The texts differ", differences };
  if (!others.length) return { kind: "unknown", text: "", differences };
  if (trace.lanes.some((lane) => lane.stop_reason === "cancelled")) {
    return { kind: "unknown", text: "No difference so far", differences };
  }
  return {
    kind: "identical",
    text: `✓ The same ${count(reference.token_ids.length, "token")} in every lane`,
    differences,
  };
}
