// One lane: its figures for the whole run, and its progress, mechanism and text at the playhead.

import { h, onChange, setShare, setText } from "./dom.js";
import { count, duration, rate, times } from "./format.js";
import { METHODS, isMain, placement } from "./methods.js";
import { momentOf } from "./moment.js";
import { narrate } from "./narration.js";
import { createSlots } from "./slots.js";
import { createTokens } from "./tokens.js";
import { createTreeView } from "./tree-view.js";
import { isRunning } from "./trace.js";
import { ranking } from "./verdict.js";

export function createLane(lane, trace) {
  const { name, idea } = METHODS[lane.method];
  const mechanism = lane.method === "card" ? createTreeView(lane) : createSlots(lane, trace);
  const tokens = createTokens(lane);
  const [speed, speedup, status] = [h("b.rate"), h("b.speedup"), h("span.progress-note")];
  const [progress, narration, winner] = [h(".lane-progress"), h("p.narration"), h("span.fastest", {}, "Fastest")];
  const tell = onChange((moment) => setText(narration, narrate(lane, moment)));

  const element = h(
    `section.card.lane.${isMain(lane) ? "main" : "control"}`,
    { "data-method": lane.method },
    h(
      "header.lane-head",
      {},
      h(".lane-title", {}, h("h2", {}, name), winner, h("span.idea", {}, idea)),
      h("p.lane-figures", {}, h("span", {}, speed, " tokens/s"), speedup),
      h("span.placement", { title: placement(lane) }, placement(lane)),
      status,
    ),
    progress,
    mechanism.element,
    narration,
    tokens.element,
  );

  return {
    element,

    refresh() {
      const ranked = ranking(trace);
      setText(speed, rate(lane.rounds.length ? lane.summary.tokens_per_second : null));
      setText(speedup, times(lane.summary.speedup));
      speedup.hidden = lane.summary.speedup === null;
      winner.hidden = isRunning(trace) || ranked.length < 2 || ranked[0] !== lane;
    },

    draw(time, playing) {
      const moment = momentOf(lane, time);
      mechanism.draw(moment);
      tokens.draw(moment, playing);
      tell(`${moment.index},${Boolean(moment.round)},${lane.stop_reason}`, moment);
      const longest = Math.max(...trace.lanes.map((other) => other.token_ids.length));
      const planned = trace.lanes.some((other) => other.stop_reason === "eos")
        ? 0
        : Number(trace.settings.max_new_tokens);
      setShare(progress, tokens.delivered() / Math.max(longest, planned || 0));
      const over = lane.stop_reason && moment.done === lane.rounds.length;
      const ending = lane.stop_reason === "cancelled" ? "stopped at" : "finished in";
      setText(
        status,
        count(tokens.delivered(), "token") + (over ? ` · ${ending} ${duration(lane.rounds.at(-1)?.end ?? 0)}` : ""),
      );
    },
  };
}
