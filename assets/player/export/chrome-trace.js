// A trace as Chrome trace events, for Perfetto. app/export.py writes the same events.

/** @import { Lane, Round, Span, Trace } from "../model/records.js" */
import { isDelivered, isDrafted, treeOutcomes } from "../model/metrics.js";

const THREADS = { rounds: 1, target: 2, draft: 3 };

/** @param {number} seconds */
const microseconds = (seconds) => Math.floor(seconds * 1e6 + 0.5);

/**
 * @param {Lane} lane
 * @param {number} pid
 */
function* laneEvents(lane, pid) {
  const outcomes = treeOutcomes(lane.rounds);
  /** @type {(name: string, thread: keyof typeof THREADS, span: Round | Span, args: object) => object} */
  const slice = (name, thread, { start, end }, args) => ({
    name,
    ph: "X",
    pid,
    tid: THREADS[thread],
    ts: microseconds(start),
    dur: microseconds(end) - microseconds(start),
    args,
  });
  yield { name: "process_name", ph: "M", pid, args: { name: lane.label } };
  for (const [name, tid] of Object.entries(THREADS)) yield { name: "thread_name", ph: "M", pid, tid, args: { name } };
  let tokens = 0;
  for (const [index, round] of lane.rounds.entries()) {
    const delivered = round.tokens.filter(isDelivered);
    tokens += delivered.length;
    yield slice("round", "rounds", round, {
      round: index + 1,
      text: delivered.map(({ text }) => text).join(""),
      drafted: round.tokens.filter(isDrafted).length,
      accepted: delivered.filter(isDrafted).length,
      ...(round.tree && { hit: round.tree.hit, tree: outcomes[index] }),
    });
    for (const span of round.spans) yield slice(`${span.model} pass`, span.model, span, { tokens: span.tokens });
    yield { name: "delivered", ph: "C", pid, ts: microseconds(round.end), args: { tokens } };
  }
}

/** @param {Trace} trace */
export function chromeTrace(trace) {
  return JSON.stringify({
    displayTimeUnit: "ms",
    otherData: { prompt: trace.prompt, hardware: trace.environment.hardware },
    traceEvents: trace.lanes.flatMap((lane, index) => [...laneEvents(lane, index + 1)]),
  });
}
