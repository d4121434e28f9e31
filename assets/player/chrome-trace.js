// A trace as Chrome trace events, for Perfetto. app/export.py writes the same events.

import { nameOf } from "./methods.js";
import { isDelivered, isDrafted } from "./metrics.js";

const THREADS = { rounds: 1, target: 2, draft: 3 };

const microseconds = (seconds) => Math.floor(seconds * 1e6 + 0.5);

function* laneEvents(lane, pid) {
  const slice = (name, thread, { start, end }, args) => ({
    name,
    ph: "X",
    pid,
    tid: THREADS[thread],
    ts: microseconds(start),
    dur: microseconds(end) - microseconds(start),
    args,
  });
  yield { name: "process_name", ph: "M", pid, args: { name: nameOf(lane) } };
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
      ...(round.tree && { hit: round.tree.hit }),
    });
    for (const span of round.spans) yield slice(`${span.model} pass`, span.model, span, { tokens: span.tokens });
    yield { name: "delivered", ph: "C", pid, ts: microseconds(round.end), args: { tokens } };
  }
}

export function chromeTrace(trace) {
  return JSON.stringify({
    displayTimeUnit: "ms",
    otherData: { prompt: trace.prompt, hardware: trace.environment.hardware },
    traceEvents: trace.lanes.flatMap((lane, index) => [...laneEvents(lane, index + 1)]),
  });
}
