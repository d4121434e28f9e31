// What a lane shows at one time. A round has three beats: guesses appear, the target checks, the outcome holds.

/** @import { Lane, Round, Token } from "./records.js" */
import { draftPasses, isDrafted, lengthOf, median, targetPass } from "./metrics.js";

const HOLD = 0.6; // seconds on screen for an outcome
const HOLD_SHARE = 0.6; // of the next round, at most
const SHORTEST_ROUND = 0.3; // seconds on screen; a quicker round shows only its outcome
const GUESS_SHARE = 0.5; // of what the hold leaves
const DRAFTING_SHARE = 0.6; // of the first beat; for the rest the guesses stand still

/** @typedef {"guess" | "check" | "outcome"} Beat */
/**
 * @typedef {object} Moment
 * @property {Round} round
 * @property {number} index
 * @property {Beat} beat
 * @property {number} clock The lane time within the round that the picture shows. It is never ahead of the playhead.
 * @property {number} done How many rounds have shown their outcome.
 * @property {number} passes How many of the round's draft passes have ended.
 * @property {boolean} proposed Whether all the guesses for the target's pass are known.
 * @property {Token[]} ghosts The guesses that are known and not yet judged.
 * @property {string} key It changes whenever the picture does, apart from the passes' progress.
 */

/**
 * How many rounds have ended by `time`.
 * @type {(rounds: Round[], time: number) => number}
 */
export function roundsDone(rounds, time) {
  let [low, high] = [0, rounds.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (rounds[middle].end <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

/**
 * The draft passes that ended before the target's began.
 * @param {Round} round
 */
export const passesBefore = (round) => draftPasses(round).filter((span) => span.end <= targetPass(round).start);

/** @param {Round} round */
export const hasGuessBeat = (round) => round.tokens.some(isDrafted) || passesBefore(round).length > 0;

/**
 * The length of a usual round, in the lane whose rounds are quickest.
 * @param {Lane[]} lanes
 */
export function typicalRound(lanes) {
  const medians = lanes.filter((lane) => lane.rounds.length).map((lane) => median(lane.rounds.map(lengthOf)));
  return medians.length ? Math.min(...medians) : 1;
}

/** @type {(round: Round, beat: Beat, share: number) => number} */
export function clockOf(round, beat, share) {
  const { start: checks } = targetPass(round);
  if (beat === "outcome") return round.end;
  if (beat === "check") return checks + share * (round.end - checks);
  if (share >= DRAFTING_SHARE || !passesBefore(round).length) return checks;
  return round.start + (share / DRAFTING_SHARE) * (checks - round.start);
}

/** @type {(lane: Lane, index: number, beat: Beat, clock: number) => Moment} */
export function momentIn(lane, index, beat, clock) {
  const round = lane.rounds[index];
  const passes = draftPasses(round).filter((span) => span.end <= clock).length;
  const proposed = clock >= targetPass(round).start;
  const drafts = round.tokens.filter(isDrafted);
  const oneByOne = !round.tree && !round.checked.length && passesBefore(round).length >= drafts.length;
  const complete = proposed || (!round.tree && passes > 0 && passes === passesBefore(round).length);
  const ghosts = beat === "outcome" ? [] : complete ? drafts : drafts.slice(0, oneByOne ? passes : 0);
  const done = beat === "outcome" ? index + 1 : index;
  return { round, index, beat, clock, done, passes, proposed, ghosts, key: [index, beat, passes, proposed].join() };
}

/**
 * When a round's guesses and its check come on screen, in lane time. The last outcome holds into the round, so its
 * first two beats start late and catch up.
 * @type {(round: Round, index: number, speed: number) => {guess: number, check: number}}
 */
export function beatsOf(round, index, speed) {
  const length = lengthOf(round);
  const hold = length < SHORTEST_ROUND * speed ? length : Math.min(HOLD * speed, HOLD_SHARE * length);
  const guess = index ? round.start + hold : round.start;
  const guessing = hasGuessBeat(round) ? GUESS_SHARE * (round.end - guess) : 0;
  return { guess, check: Math.max(targetPass(round).start, guess + guessing) };
}

/**
 * The picture at a lane time, when a second on screen is `speed` of them. Null before the lane has a round.
 * @type {(lane: Lane, time: number, speed: number) => Moment | null}
 */
export function momentAt(lane, time, speed) {
  if (!lane.rounds.length) return null;
  const index = roundsDone(lane.rounds, time);
  const round = lane.rounds.at(index);
  const { guess, check } = round ? beatsOf(round, index, speed) : { guess: Infinity, check: Infinity };
  const guessing = round && time < check && hasGuessBeat(round);
  if (!round || (index > 0 && (time < guess || (time < check && !guessing)))) {
    return momentIn(lane, index - 1, "outcome", lane.rounds[index - 1].end);
  }
  const [beat, from, to] = guessing ? ["guess", guess, check] : ["check", check, round.end];
  const share = Math.max(0, time - from) / (to - from) || 0;
  const named = /** @type {Beat} */ (beat);
  return momentIn(lane, index, named, Math.min(time, clockOf(round, named, share)));
}
