// One sentence on a round, from its data.

import { count, quoted } from "./format.js";
import { draftPasses, isDrafted } from "./metrics.js";
import { treeOf } from "./tree.js";

function checking({ tokens }) {
  const find = (wanted) => tokens.find(({ state }) => state === wanted);
  const drafted = tokens.filter(isDrafted).length;
  const accepted = tokens.filter(({ state }) => state === "accepted").length;
  const [rejected, corrected, bonus] = ["rejected", "corrected", "bonus"].map(find);
  if (!drafted) return `the target decodes ${quoted(tokens[0].text)} by itself`;
  const accepts = `the target accepts ${accepted} of ${drafted}`;
  if (rejected && corrected) return `${accepts} and corrects ${quoted(rejected.text)} to ${quoted(corrected.text)}`;
  return bonus ? `${accepts} and adds ${quoted(bonus.text)}` : `${accepts}, which ends the answer`;
}

function card(lane, index) {
  const round = lane.rounds[index];
  const { hit, kept } = treeOf(lane, index);
  const layers = draftPasses(round).length;
  const grows = layers ? `the tree grows ${count(layers, "layer")}${lane.overlap ? " while" : ", then"} ` : "";
  const gain = kept ? `which keeps ${count(kept, "node")}` : "with nothing below it yet";
  const outcome = hit ? `a hit, ${gain}` : "a miss, so the tree is dropped";
  return `${grows}${checking(round)}; ${outcome}`;
}

export function narrate(lane, { round, index }) {
  if (!round) return lane.stop_reason ? "This lane stopped before its first round." : "Waiting for the first round.";
  const passes = draftPasses(round).length;
  const drafts = count(round.tokens.filter(isDrafted).length, "token");
  const drafting = lane.method === "pard" && passes ? `one draft pass proposes ${drafts}; ` : "";
  return `Round ${index + 1}: ${round.tree ? card(lane, index) : drafting + checking(round)}.`;
}
