// A round in words: a short lead, and the detail. They tell what has happened or is happening, never what will.

/** @import { Lane, Round } from "./records.js" */
/** @import { Moment } from "./moment.js" */
import { count, guesses, list, quoted } from "../format.js";
import { acceptedGuesses, draftPasses, isAccepted } from "./metrics.js";
import { passesBefore } from "./moment.js";
import { ownToken, treeOf } from "./tree.js";

/** @typedef {[lead: string, detail: string]} Words */

/** @param {Round} round */
function ownWord(round) {
  const [own, rejected] = [ownToken(round), round.tokens.find(({ state }) => state === "rejected")];
  if (!own) return "That ends the answer.";
  if (rejected) return `The large model corrects ${quoted(rejected.text)} to ${quoted(own.text)}.`;
  return `The large model adds ${quoted(own.text)}.`;
}

/** @param {Round} round */
function sourcesWord({ checked }) {
  if (checked.every(({ source }) => source === "draft")) return "";
  const sources = checked.filter(({ accepted }) => accepted).map(({ source }) => source);
  const tally = [...new Set(sources)].map((name) => `${sources.filter((each) => each === name).length} from ${name}`);
  return tally.length ? `Accepted: ${list(tally)}.` : "";
}

/** @type {(lane: Lane, index: number) => Words} */
export function outcomeWords(lane, index) {
  const round = lane.rounds[index];
  const drafted = acceptedGuesses(round).length;
  const accepted = round.tokens.filter(isAccepted).length;
  const tally = drafted ? `${accepted} of ${guesses(drafted)} accepted` : "One pass, one token";
  const lead = `${tally}.`;
  if (!round.tree) return [lead, `${ownWord(round)} ${sourcesWord(round)}`.trim()];
  const { outcome, kept, lost } = treeOf(lane, index);
  const own = ownToken(round);
  if (!own) return [lead, ownWord(round)];
  const token = `The large model's ${quoted(own.text)}`;
  if (outcome === "hit") {
    const gain = kept ? `: ${guesses(kept)} after it ${kept === 1 ? "is" : "are"} kept` : ", with nothing after it yet";
    return [`${tally}, then a hit.`, `${token} was in the tree${gain}.`];
  }
  if (outcome === "miss")
    return [`${tally}, then a miss.`, `${token} was not in the tree: ${guesses(lost)} thrown away.`];
  return [lead, `${token} lies past the tree's edge, so a new tree starts there.`];
}

/** @type {(lane: Lane, moment: Moment) => Words} */
function guessWords(lane, { round }) {
  const drafts = passesBefore(round).length > 0;
  if (round.tree) {
    return drafts
      ? [
          "The small model grows its tree.",
          "Each pass adds a layer of guesses. The likeliest branch goes to be checked.",
        ]
      : ["The guesses are ready.", "They are the likeliest branch of the tree that the last round kept."];
  }
  if (!drafts) return ["Guesses are made.", "They take no pass of a model."];
  if (lane.view === "tree")
    return ["A tree of guesses is drafted.", "Where one guess is wrong, its neighbour may be right."];
  if (lane.view !== "slots") return ["The small model guesses.", "Each guess takes one of its passes."];
  return ["The small model guesses in one pass.", "Masks stand in for the tokens that it hasn't guessed yet."];
}

/** @type {(moment: Moment) => Words} */
function checkWords({ round }) {
  const drafted = acceptedGuesses(round).length;
  const overlaps = draftPasses(round).length > passesBefore(round).length;
  const meanwhile = overlaps ? `Meanwhile the small model ${round.tree ? "grows the tree" : "drafts"} on.` : "";
  if (!drafted)
    return ["The large model runs one pass.", meanwhile || "It reads all of its weights to pick one token."];
  const picks = `One pass gives its own pick at ${count(drafted + 1, "place")}.`;
  return [`The large model checks ${guesses(drafted)}.`, meanwhile || picks];
}

/** @type {(lane: Lane, moment: Moment) => Words} */
export function beatWords(lane, moment) {
  if (moment.beat === "outcome") return outcomeWords(lane, moment.index);
  return moment.beat === "guess" ? guessWords(lane, moment) : checkWords(moment);
}
