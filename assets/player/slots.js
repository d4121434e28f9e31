// The mechanism of the lanes that draft a chain: PARD fills its slots at once, Speculative one per pass.

import { h, onChange, setChildren } from "./dom.js";
import { count, short } from "./format.js";
import { draftPasses, isDelivered, isDrafted, sum, targetPass } from "./metrics.js";
import { passBar } from "./passes.js";
import { describeToken, inspectable } from "./tooltip.js";

const HISTORY = 7; // rounds
const MARKS = { accepted: "✓", rejected: "✕", discarded: "·", corrected: "↳", bonus: "+" };

export const lastCommitted = (lane, index) =>
  index > 0 ? short(lane.rounds[index - 1].tokens.findLast(isDelivered).text) : "prompt";

const slot = (token, state) => inspectable(h(`span.slot.${state}`, {}, short(token.text)), () => describeToken(token, state));

/** The slots of PARD's pass. There are more than the drafted tokens if low confidence cut the proposal. */
function pardSlots(lane, settings, { round, index }) {
  const before = sum(lane.rounds.slice(0, index).map(({ tokens }) => tokens.filter(isDelivered).length));
  const planned = Math.min(settings.pard_k, settings.max_new_tokens - before - 1, draftPasses(round)[0]?.tokens ?? 0, 64);
  return Math.max(round.tokens.filter(isDrafted).length, Math.floor(planned) || 0);
}

function proposals({ round, resolved, ghosts }, size) {
  const drafts = round.tokens.filter(isDrafted);
  const own = round.tokens.find((token) => !isDrafted(token));
  const slots = Array.from({ length: size }, (_, at) => {
    if (!drafts[at]) return h("span.slot.empty", {}, resolved || ghosts.length ? "cut" : "");
    if (resolved) return slot(drafts[at], drafts[at].state);
    return ghosts[at] ? slot(ghosts[at], "ghost") : h("span.slot.empty");
  });
  return h(".slots.proposals", {}, slots, resolved && own ? slot(own, own.state) : h("span.slot.own", {}, "+1"));
}

function history(lane, index) {
  const rows = lane.rounds.slice(Math.max(0, index - HISTORY), index).map(({ tokens }) =>
    h(".marks", {}, tokens.map(({ state }) => h(`i.${state}`, {}, MARKS[state]))));
  return h(".before", {}, h("p.caption", {}, "Last rounds"), h(".history", { "aria-hidden": "true" }, rows));
}

export function createSlots(lane, trace) {
  const element = h(".mechanism");
  let bars = [];

  const build = onChange((moment) => {
    const { round, index } = moment;
    if (!round) return;
    const [target, drafts] = [targetPass(round), draftPasses(round)];
    const check = passBar("target", [target], lane.method === "pard" && `checks ${count(target.tokens, "position")} at once`);
    const draft = passBar("draft", drafts, lane.method === "pard" && "fills every slot at once");
    bars = [draft, check];
    if (lane.method === "baseline") return setChildren(element, h(".now", {}, check.element));
    if (lane.method === "speculative") {
      const size = Math.max(drafts.length, round.tokens.filter(isDrafted).length);
      return setChildren(element, h(".now", {}, h(".pass-pair", {}, draft.element, check.element), proposals(moment, size)));
    }
    const size = pardSlots(lane, trace.settings, moment);
    const masks = Array.from({ length: size - 1 }, () => h("span.slot.mask", {}, "mask"));
    const inputs = h(".slots", {}, h("span.slot.root", {}, lastCommitted(lane, index)), masks, size > 0 && h("span.slot.gap"));
    draft.element.style.width = `${(100 * Math.max(1, size)) / (size + 1)}%`;
    setChildren(element, history(lane, index), h(".now", {}, inputs, draft.element, proposals(moment, size), check.element));
  });

  return {
    element,
    draw(moment) {
      build(moment.key, moment);
      for (const bar of bars) bar.draw(moment.time);
    },
  };
}
