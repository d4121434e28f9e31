// All the views of one trace. A part may have `refresh()`, for new data, and `draw(time, playing)`, for the playhead.

import { howItWorks, runDetails } from "./about.js";
import { createAcceptance, createTimeSpent } from "./breakdown.js";
import { h } from "./dom.js";
import { createLane } from "./lane.js";
import { isMain, lanesOf } from "./methods.js";
import { createPlot } from "./plots.js";
import { createTable } from "./table.js";
import { createTimeline } from "./timeline.js";
import { createVerdict } from "./verdict.js";
import { createWhatIf } from "./what-if.js";

export function createView(trace, plotly) {
  const parts = [];
  const add = (part) => {
    parts.push(part);
    return part.element;
  };
  const lanes = (main) =>
    lanesOf(trace)
      .filter((lane) => isMain(lane) === main)
      .map((lane) => add(createLane(lane, trace)));
  const each =
    (name) =>
    (...values) =>
      parts.forEach((part) => part[name]?.(...values));

  return {
    verdict: add(createVerdict(trace)),
    body: [
      h(".band.main-lanes", {}, lanes(true)),
      h(".band.control-lanes", {}, lanes(false), add(createPlot("throughput", trace, plotly))),
      h(".band", {}, add(createTable(trace)), add(createPlot("tokens", trace, plotly))),
      add(createTimeline(trace)),
      h(".band", {}, add(createAcceptance(trace)), add(createTimeSpent(trace))),
      add(createWhatIf(trace)),
      howItWorks(),
      runDetails(trace),
    ],
    refresh: each("refresh"),
    draw: each("draw"),
    dispose: each("dispose"),
  };
}
