// The figures of the whole run, each with its definition.

/** @import { Trace } from "../model/records.js" */
/** @import { Part } from "./board.js" */
import { h, panel, setChildren } from "../dom.js";
import { duration, percent, rate, ratio, times } from "../format.js";
import { ofLane } from "../looks.js";
import { summarise } from "../model/metrics.js";

const FIGURES = /** @type {const} */ ([
  ["tokens_per_second", "Tokens/s", rate, "Delivered tokens over the lane's own time, without the prompt."],
  ["speedup", "Speed-up", times, "Tokens/s over the baseline's. Under 1× is a slowdown."],
  [
    "tokens_per_pass",
    "Tokens a round",
    ratio,
    "With the large model's own. Not a speed-up: it ignores a round's cost.",
  ],
  ["acceptance", "Acceptance", percent, "Accepted guesses over all that were checked, a tree's side branches too."],
  ["hit_rate", "Hit rate", percent, "Hits over hits and misses, in a tree that lasts between rounds."],
  ["prompt_seconds", "Prompt time", duration, "Reading the prompt before the race, by both models."],
]);

/** @type {(trace: Trace) => Part} */
export function createTable(trace) {
  const body = h("tbody");
  const heads = FIGURES.map(([, name, , definition]) => h("th", { scope: "col", title: definition }, name));
  const table = h("table", {}, h("thead", {}, h("tr", {}, h("th", { scope: "col" }, "Lane"), heads)), body);
  const definitions = FIGURES.map(([, name, , definition]) => h("li", {}, h("b", {}, name), ` ${definition}`));
  return {
    element: panel(
      "results",
      "Results",
      "Of the whole race, wherever the playhead is.",
      h(".scrolls", { tabindex: 0, role: "group", "aria-label": "Results" }, table),
      h("ul.note", {}, definitions),
    ),
    refresh() {
      const rows = trace.lanes.map((lane) => {
        const summary = summarise(trace, lane);
        const cells = FIGURES.map(([key, , format]) => h("td", { "data-figure": key }, format(summary[key])));
        return ofLane(h("tr", {}, h("th", { scope: "row" }, lane.label), cells), lane);
      });
      setChildren(body, rows);
    },
  };
}
