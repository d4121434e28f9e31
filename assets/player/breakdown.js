// Acceptance by draft position, and where the time went, both up to the playhead.

import { h, onChange, panel, setChildren, setShare } from "./dom.js";
import { duration, percent } from "./format.js";
import { lanesOf, nameOf } from "./methods.js";
import { byPosition, raceSeconds, timeSpent } from "./metrics.js";
import { roundsDone } from "./moment.js";

const LABELLED_POSITIONS = 12;
const USES = { target: "target alone", both: "both at once", draft: "draft alone", other: "bookkeeping" };

/** A row for each lane, redrawn from its finished rounds when their number, or `scale()`, changes. */
function rowsOf(lanes, content, scale = () => 0) {
  const rows = lanes.map((lane) => {
    const element = h(".breakdown-row", { "data-method": lane.method });
    const draw = onChange((done) =>
      setChildren(element, h("b", {}, nameOf(lane)), content(lane.rounds.slice(0, done))),
    );
    return { lane, element, draw };
  });
  const draw = (time) => {
    for (const row of rows) {
      const done = roundsDone(row.lane.rounds, time);
      row.draw(`${done},${scale()}`, done);
    }
  };
  return [rows.map(({ element }) => element), draw];
}

export function createAcceptance(trace) {
  const lanes = lanesOf(trace).filter((lane) => lane.method !== "baseline");
  const longest = () => Math.max(1, ...lanes.map((lane) => lane.summary.acceptance_by_position.length));
  const [rows, draw] = rowsOf(
    lanes,
    (rounds) => {
      const positions = byPosition(rounds);
      return h(
        ".columns",
        {},
        Array.from({ length: longest() }, (_, at) => {
          const { accepted = 0, drafted = 0 } = positions[at] ?? {};
          const figure = longest() <= LABELLED_POSITIONS && percent(accepted / drafted);
          const title = `Position ${at + 1}: ${accepted} accepted of ${drafted}`;
          return h(
            ".position",
            { title },
            h("span.share", {}, figure),
            setShare(h("i"), accepted / drafted),
            h("span.note", {}, `${at + 1}`),
          );
        }),
      );
    },
    longest,
  );
  const note = "Of the rounds so far that drafted this far, the share whose token here was accepted.";
  return {
    element: panel(
      "acceptance",
      "Acceptance by draft position",
      note,
      rows.length ? rows : h("p.note", {}, "No lane drafts."),
    ),
    draw,
  };
}

export function createTimeSpent(trace) {
  const longest = () => raceSeconds(trace) || 1;
  const [rows, draw] = rowsOf(
    lanesOf(trace),
    (rounds) => {
      const { target, draft, overlap } = timeSpent(rounds);
      const total = rounds.at(-1)?.end ?? 0;
      const uses = {
        target: target - overlap,
        both: overlap,
        draft: draft - overlap,
        other: total - target - draft + overlap,
      };
      const parts = Object.entries(uses).filter(([, seconds]) => seconds > 0);
      return h(
        "",
        {},
        h(
          ".stack",
          {},
          parts.map(([use, seconds]) => setShare(h(`i.${use}`), seconds / longest())),
        ),
        h(
          "p.note",
          {},
          h("b", {}, duration(total)),
          parts.map(([use, seconds]) => seconds / total >= 0.005 && ` · ${percent(seconds / total)} ${USES[use]}`),
        ),
      );
    },
    longest,
  );
  const keys = h(
    "ul.keys",
    {},
    Object.entries(USES).map(([use, name]) => h("li", {}, h(`i.${use}`), name)),
  );
  return {
    element: panel("time-spent", "Where the time went", "Each lane's finished rounds so far.", rows, keys),
    draw,
  };
}
