// The mechanism of the lanes that draft a chain: PARD fills its slots at once, Speculative one per pass.

import { h, onChange, setChildren } from "./dom.js";
import { short } from "./format.js";
import { draftPasses, isDelivered, isDrafted, sum, targetPass } from "./metrics.js";
import { passBar } from "./passes.js";
import { describeToken, inspectable } from "./tooltip.js";

const HISTORY = 7; // rounds
const MARKS = { accepted: "✓", rejected: "✕", discarded: "·", corrected: "↳", bonus: "+" };

export const lastCommitted = (lane, index) =>
  index > 0 ? short(lane.rounds[index - 1].tokens.findLast(isDelivered).text) : "prompt";

const slot = (token, state) =>
  inspectable(h(`span.slot.${state}`, {}, short(token.text)), () => describeToken(token, state));

/** The slots of PARD's pass. There are more than the drafted tokens if low confidence cut the proposal. */
function pardSlots(lane, settings, { round, index }) {
  const before = sum(lane.rounds.slice(0, index).map(({ tokens }) => tokens.filter(isDelivered).length));
  const planned = Math.min(
    settings.pard_k,
    settings.max_new_tokens - before - 1,
    draftPasses(round)[0]?.tokens ?? 0,
    64,
  );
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
    h(
      ".marks",
      {},
      tokens.map(({ state }) => h(`i.${state}`, {}, MARKS[state])),
    ),
  );
  return h(".before", {}, h("p.caption", {}, "Last rounds"), h(".history", { "aria-hidden": "true" }, rows));
}

function pard(lane, settings, moment) {
  const { round, index } = moment;
  const [target, size] = [targetPass(round), pardSlots(lane, settings, moment)];
  const draft = passBar("draft", draftPasses(round), "fills every slot at once");
  const check = passBar("target", [target], target.tokens > 1 && `checks ${target.tokens} positions at once`);
  const masks = Array.from({ length: size - 1 }, () => h("span.slot.mask", {}, "mask"));
  const inputs = h(".slots", {}, h("span.slot.root", {}, lastCommitted(lane, index)), masks);
  const columns = Math.max(size, pardSlots(lane, settings, { round: lane.rounds[0], index: 0 })) + 1;
  draft.element.style.width = `${100 - 100 / Math.max(2, columns)}%`;
  const now = h(".now", {}, inputs, draft.element, proposals(moment, size), check.element);
  return { bars: [draft, check], columns, children: [history(lane, index), now] };
}

function speculative(lane, _, moment) {
  const sizeOf = (round) => Math.max(draftPasses(round).length, round.tokens.filter(isDrafted).length);
  const { round } = moment;
  const [draft, check] = [passBar("draft", draftPasses(round)), passBar("target", [targetPass(round)])];
  const now = h(".now", {}, h(".pass-pair", {}, draft.element, check.element), proposals(moment, sizeOf(round)));
  return { bars: [draft, check], columns: Math.max(sizeOf(round), sizeOf(lane.rounds[0])) + 1, children: now };
}

function baseline(_, __, { round }) {
  const check = passBar("target", [targetPass(round)]);
  return { bars: [check], columns: 1, children: h(".now", {}, check.element) };
}

export function createSlots(lane, trace) {
  const element = h(".mechanism");
  let bars = [];

  const build = onChange((moment) => {
    const picture = { pard, speculative, baseline }[lane.method](lane, trace.settings, moment);
    element.style.setProperty("--columns", picture.columns);
    setChildren(element, picture.children);
    bars = picture.bars;
  });

  return {
    element,
    draw(moment) {
      if (moment.round) build(moment.key, moment);
      for (const bar of bars) bar.draw(moment.time);
    },
  };
}
