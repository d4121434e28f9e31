// Who won and why, and whether the lanes wrote the same text.

import { h, setChildren, setText } from "./dom.js";
import { count, list, quoted, rate, times } from "./format.js";
import { lanesOf, nameOf } from "./methods.js";
import { baselineOf, deliveredBy } from "./metrics.js";
import { isRunning } from "./trace.js";

const CLOSE = 1.03; // a lead under 3% is within the usual spread between runs

/** The lanes that ran, fastest first. */
export const ranking = (trace) =>
  trace.lanes
    .filter((lane) => lane.rounds.length)
    .sort((a, b) => b.summary.tokens_per_second - a.summary.tokens_per_second);

/** A speed-up is exactly tokens per round over the round's cost in baseline passes, so those two are the reason. */
function reason({ summary: { tokens_per_pass: tokens, speedup } }, brief) {
  if (brief)
    return speedup === null
      ? `${rate(tokens)} per round`
      : `${rate(tokens)} tokens in ${rate(tokens / speedup)} passes`;
  const cost = speedup === null ? "" : ` in the time of ${rate(tokens / speedup)} baseline passes`;
  return `${rate(tokens)} tokens per round${cost}`;
}

const score = ({ summary }) =>
  summary.speedup === null ? `${rate(summary.tokens_per_second)} tokens/s` : times(summary.speedup);

/** The headline, and the rest of the sentence. */
function sentence(trace) {
  const [first, ...others] = ranking(trace);
  const running = isRunning(trace);
  if (!first) return [running ? "The race is starting." : "The race stopped before any lane finished a round.", ""];
  const speed = `${rate(first.summary.tokens_per_second)} tokens/s`;
  if (!others.length)
    return [
      `${nameOf(first)} ran alone at ${speed}, `,
      `with ${rate(first.summary.tokens_per_pass)} tokens per target pass.`,
    ];

  const stopped = trace.lanes.some((lane) => lane.stop_reason === "cancelled");
  const close = first.summary.tokens_per_second < CLOSE * others[0].summary.tokens_per_second;
  const verb = running ? "leads" : stopped ? "led when the race was stopped," : close ? "narrowly won" : "won";
  const rivals = others.filter((lane) => lane.method !== "baseline");
  const slower = (lane) => lane.summary.speedup !== null && lane.summary.speedup < 1;
  const [ahead, behind] = [rivals.filter((lane) => !slower(lane)), rivals.filter(slower)];
  const losses = behind.map(
    (lane, at) => `${nameOf(lane)} (${score(lane)}, ${reason(lane, at > 0 || first.method !== "baseline")})`,
  );
  const slowdown = behind.length && `${list(losses)} ${behind.length > 1 ? "were" : "was"} slower than the baseline`;
  if (first.method === "baseline")
    return slowdown ? [`Baseline ${verb} at ${speed}: `, `${slowdown}.`] : [`Baseline ${verb} at ${speed}.`, ""];

  const lead = first.summary.speedup === null ? speed : `${score(first)} the baseline`;
  const chasers = ahead.map((lane) => `${nameOf(lane)} (${score(lane)}, ${reason(lane, true)})`);
  const rest = `it delivered ${reason(first)}${ahead.length ? `, ahead of ${list(chasers)}` : ""}`;
  return [`${nameOf(first)} ${verb} at ${lead}: `, `${rest}${slowdown ? `; ${slowdown}` : ""}.`];
}

function difference(trace, lane) {
  const { position, margin } = lane.summary.first_difference;
  const [found, expected] = [lane, baselineOf(trace)].map((each) => deliveredBy(each)[position]);
  const said = (token) => (token ? quoted(token.text) : "nothing more");
  const gap = margin === null ? "" : ` The target's logit margin there was ${margin}.`;
  return (
    `${nameOf(lane)} first differs at token ${position + 1}: ${said(found)} where the baseline has ${said(expected)}.${gap} ` +
    "From there on the two lanes timed different text."
  );
}

/** Comes only from comparing token ids with the baseline's. */
function badge(trace) {
  const rivals = trace.lanes.filter((lane) => lane.method !== "baseline");
  if (rivals.some((lane) => lane.summary.identical === false)) return ["differs", "≠ Output differs"];
  if (!baselineOf(trace) || !rivals.length)
    return ["unknown", rivals.length ? "No baseline to compare with" : "Nothing to compare"];
  if (rivals.every((lane) => lane.summary.identical)) {
    return [
      "identical",
      "✓ Identical output",
      `Every lane has the baseline's ${count(rivals[0].token_ids.length, "token id")}.`,
    ];
  }
  return ["unknown", "No difference so far"];
}

export function createVerdict(trace) {
  const [headline, rest, identity, warnings] = [h("b"), h("span"), h("span.identity"), h("ul.warnings")];
  return {
    element: h(".verdict", {}, h("p.sentence", {}, headline, rest), identity, warnings),
    refresh() {
      const [[head, tail], [kind, text, title = ""]] = [sentence(trace), badge(trace)];
      setText(headline, head);
      setText(rest, tail);
      Object.assign(identity, { className: `identity ${kind}`, textContent: text, title });
      const differences = lanesOf(trace)
        .filter((lane) => lane.summary.first_difference)
        .map((lane) => difference(trace, lane));
      setChildren(
        warnings,
        [...differences, ...trace.environment.notes].map((warning) => h("li", {}, warning)),
      );
    },
  };
}
