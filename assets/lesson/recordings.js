// Finds the lesson's rounds in the recordings by rule, so that it stays true when they are remade.

import { lengthOf } from "../player/model/metrics.js";
import { describeRounds } from "../player/model/rounds.js";
import { readTrace } from "../player/model/trace.js";

/** @import { Example } from "../page/catalogue.js" */
/** @import { Lane, Round, Trace } from "../player/model/records.js" */
/** @typedef {ReturnType<typeof describeRounds>[number]} Facts */
/** @typedef {{trace: Trace, lane: Lane, baseline: Lane, round: Round, facts: Facts}} Found */
/**
 * @typedef {object} Rule
 * @property {string} prefer the recording to look in first
 * @property {(found: Found) => boolean} needs what the scene's words depend on
 * @property {((found: Found) => boolean)[]} [likes] what makes a clearer example, most important first
 */

/** @param {Example[]} examples */
export function createLibrary(examples) {
  /** @type {Map<string, Trace>} */
  const opened = new Map();

  /** @param {Example} example */
  async function open({ url, title }) {
    let trace = opened.get(url);
    if (!trace) {
      const response = await fetch(url);
      if (!response.ok) throw new Error(`the server answered ${response.status}`);
      opened.set(url, (trace = readTrace(await response.text(), title)));
    }
    return trace;
  }

  /**
   * The first round that suits the rule best. Later recordings are fetched only if the chief like isn't met.
   * @param {Rule} rule
   * @returns {Promise<Found | null>}
   */
  return async function find({ prefer, needs, likes = [] }) {
    let fallback = null;
    for (const example of examples.toSorted((one, other) => +(other.name === prefer) - +(one.name === prefer))) {
      let suited = everyRound(await open(example)).filter(needs);
      for (const like of likes) if (suited.some(like)) suited = suited.filter(like);
      if (suited.some(likes[0] ?? needs)) return suited[0];
      fallback ??= suited[0];
    }
    return fallback ?? null;
  };
}

/**
 * @param {Trace} trace
 * @returns {Found[]} none of a race without a baseline, which every scene compares with
 */
function everyRound(trace) {
  const baseline = trace.lanes.find((lane) => lane.baseline && lane.rounds.length);
  if (!baseline) return [];
  return trace.lanes.flatMap((lane) =>
    describeRounds(lane).map((facts) => ({ trace, lane, baseline, round: lane.rounds[facts.index], facts })),
  );
}

/**
 * @param {Round} round
 * @param {"draft" | "target"} model
 */
export const passesOf = (round, model) => round.spans.filter((span) => span.model === model);

/** @param {number[]} values */
export const median = (values) => values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];

/** @param {Lane} baseline */
export const plainPass = (baseline) => median(baseline.rounds.map(lengthOf));

/**
 * A lane that guesses a chain with a draft model, one pass for each guess.
 * @param {Lane} lane
 */
export const isClassic = (lane) =>
  lane.view === "chain" && lane.rounds.some((round) => passesOf(round, "draft").length > 1);
