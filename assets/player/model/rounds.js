// What happened in each round, for choosing rounds to show.

/** @import { Lane } from "./records.js" */
import { acceptedGuesses, isAccepted, isDelivered, lengthOf } from "./metrics.js";
import { treeOf } from "./tree.js";

/**
 * `kept` and `lost` count the nodes of a lasting tree that stay for the next round, and those thrown away.
 * @param {Lane} lane
 */
export const describeRounds = (lane) =>
  lane.rounds.map((round, index) => {
    const { outcome, kept, lost } = treeOf(lane, index);
    return {
      index,
      drafted: acceptedGuesses(round).length,
      accepted: round.tokens.filter(isAccepted).length,
      delivered: round.tokens.filter(isDelivered).length,
      rejected: round.tokens.some(({ state }) => state === "rejected"),
      outcome,
      kept,
      lost,
      seconds: lengthOf(round),
    };
  });
