// The figures of the whole run, each with its definition.

import { h, panel, setChildren } from "./dom.js";
import { duration, percent, rate, ratio, times } from "./format.js";
import { lanesOf, nameOf } from "./methods.js";

const FIGURES = [
  ["tokens_per_second", "Tokens/s", rate, "Delivered tokens over the lane's own time, without the prompt."],
  ["speedup", "Speed-up", times, "Tokens/s over the baseline's. Under 1× is a slowdown."],
  [
    "tokens_per_pass",
    "Tokens per target pass",
    ratio,
    "With the target's own. Not a speed-up: it ignores a round's cost.",
  ],
  ["acceptance", "Acceptance", percent, "Accepted tokens over all the drafted tokens that the target checked."],
  ["hit_rate", "Hit rate", percent, "CARD's rounds whose tree already held the target's own token."],
  ["prompt_seconds", "Prompt time", duration, "Reading the prompt before the race: the target, plus the draft."],
];

export function createTable(trace) {
  const lanes = lanesOf(trace);
  const body = h("tbody");
  const head = h(
    "tr",
    {},
    h("th", { scope: "col" }, "Figure"),
    lanes.map((lane) => h("th", { scope: "col", "data-method": lane.method }, nameOf(lane))),
  );
  const row = ([key, name, format, definition]) =>
    h(
      "tr",
      { "data-figure": key },
      h("th", { scope: "row" }, name, h("span.note", {}, definition)),
      lanes.map((lane) => h("td", { "data-method": lane.method }, format(lane.summary[key]))),
    );
  return {
    element: panel(
      "results",
      "Results",
      "Measured over the whole run. Playback never changes them.",
      h("table", {}, h("thead", {}, head), body),
    ),
    refresh: () => setChildren(body, FIGURES.map(row)),
  };
}
