// Acceptance by draft position, and where the time went, both up to the playhead.

/** @import { Lane, Round, Trace } from "../model/records.js" */
/** @import { Frame, Part } from "./board.js" */
import { h, onChange, panel, setChildren, setShare } from "../dom.js";
import { duration, percent } from "../format.js";
import { ofLane } from "../looks.js";
import { byPosition, raceSeconds, timeSpent } from "../model/metrics.js";
import { roundsDone } from "../model/moment.js";

const LABELLED_POSITIONS = 12;
/** @type {Record<string, string>} */
const USES = { target: "large model", both: "both at once", draft: "small model", other: "bookkeeping" };

/**
 * A row for each lane, redrawn from its finished rounds when their number, or `scale()`, changes.
 * @param {Lane[]} lanes
 * @param {(rounds: Round[]) => HTMLElement} content
 * @param {() => number} scale
 * @returns {[HTMLElement[], (frame: Frame) => void]}
 */
function rowsOf(lanes, content, scale) {
  const rows = lanes.map((lane) => {
    const element = ofLane(h(".breakdown-row"), lane);
    const draw = onChange((/** @type {number} */ done) =>
      setChildren(element, h("b", {}, lane.label), content(lane.rounds.slice(0, done))),
    );
    return { lane, element, draw };
  });
  /** @param {Frame} frame */
  const draw = ({ time }) => {
    for (const row of rows) {
      const done = roundsDone(row.lane.rounds, time);
      row.draw(`${done},${scale()}`, done);
    }
  };
  return [rows.map(({ element }) => element), draw];
}

/** @type {(trace: Trace) => Part} */
export function createAcceptance(trace) {
  const lanes = trace.lanes.filter((lane) => !lane.baseline);
  let deepest = 1;
  const longest = () => deepest;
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
    refresh() {
      deepest = Math.max(1, ...lanes.map((lane) => byPosition(lane.rounds).length));
    },
    draw,
  };
}

/** @type {(trace: Trace) => Part} */
export function createTimeSpent(trace) {
  const longest = () => raceSeconds(trace) || 1;
  const [rows, draw] = rowsOf(
    trace.lanes,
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
