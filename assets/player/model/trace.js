// Reading a trace of any released format, and growing one during a live race.

/** @import { Lane, Round, Token, Trace } from "./records.js" */
import { FORMAT_1_LANES, FORMAT_VERSION, MAX_JSON_DEPTH, SCHEMA } from "./generated.js";
import { deliveredBy, isDelivered, summarise } from "./metrics.js";
import { Damage, demand, isObject, validate, within } from "./schema.js";

/** A message for the reader. */
export class Refusal extends Error {}

/** @type {(value: unknown, name: string, depth: number) => void} */
function checkValues(value, name, depth) {
  if (typeof value === "string" && /\p{Surrogate}/u.test(value)) {
    throw new Refusal(`${name} is not valid JSON: a text holds half of a character.`);
  }
  if (typeof value !== "object" || value === null) return;
  if (depth > MAX_JSON_DEPTH) throw new Refusal(`${name} is nested deeper than the limit of ${MAX_JSON_DEPTH} levels.`);
  for (const child of Object.values(value)) checkValues(child, name, depth + 1);
}

/** @type {(json: string, name: string) => unknown} */
function parse(json, name) {
  try {
    return JSON.parse(json);
  } catch (error) {
    throw new Refusal(`${name} is not valid JSON: ${/** @type {Error} */ (error).message}.`);
  }
}

/**
 * Fill in what a format 1 lane lacks, as decoding/trace/migration.py does.
 * @type {(lane: Record<string, unknown>, settings: Record<string, unknown>) => object}
 */
function upgradeLane(lane, settings) {
  const method = String(lane.method);
  const described = Object.hasOwn(FORMAT_1_LANES, method) ? FORMAT_1_LANES[method] : { label: method };
  const options = Object.entries(settings)
    .filter(([name]) => name.startsWith(`${method}_`))
    .map(([name, value]) => [name.slice(method.length + 1), value]);
  return { id: method, ...described, options: Object.fromEntries(options), ...lane };
}

// The three checks below are the rules of decoding/trace/records.py that a JSON Schema can't state.

/** @param {Round} round */
function checkRound({ start, end, spans, tokens, checked }) {
  demand(
    end - start >= 1e-9 && spans.every((span) => start <= span.start && span.start <= span.end && span.end <= end),
    "a round must take time, and hold its spans",
  );
  demand(
    spans.filter((span) => span.model === "target").length === 1 && tokens.some(isDelivered),
    "a round must have one target pass and deliver a token",
  );
  demand(
    checked.every(({ parent }, index) => parent < index),
    "a checked guess must come after its parent",
  );
}

/** @param {Lane} lane */
function checkLane(lane) {
  const { rounds } = lane;
  rounds.forEach((round, index) => within(`rounds.${index}`, () => checkRound(round)));
  const delivered = deliveredBy(lane).map(({ id }) => id);
  demand(lane.token_ids.join() === delivered.join(), "token_ids differ from the tokens that the rounds deliver");
  demand(
    rounds.every((round, index) => index === 0 || round.start >= rounds[index - 1].end),
    "the rounds are out of order",
  );
}

/** @param {Trace} trace */
function checkTrace({ lanes }) {
  lanes.forEach((lane, index) => within(`lanes.${index}`, () => checkLane(lane)));
  demand(new Set(lanes.map(({ id }) => id)).size === lanes.length, "two lanes have the same id");
}

/**
 * A checked copy of a trace, given as an object or as JSON. Its summaries are computed afresh. Throws `Refusal`.
 * @type {(source: unknown, name?: string) => Trace}
 */
export function readTrace(source, name = "The trace") {
  const value = typeof source === "string" ? parse(source, name) : structuredClone(source);
  checkValues(value, name, 1);
  if (!isObject(value) || !Number.isInteger(value.format_version)) {
    throw new Refusal(`${name} is not a Draftrace trace: it has no format_version.`);
  }
  if (value.format_version > FORMAT_VERSION) {
    throw new Refusal(`${name} has format version ${value.format_version}; update Draftrace to open it.`);
  }
  if (value.format_version === 1 && Array.isArray(value.lanes) && isObject(value.settings)) {
    value.lanes = value.lanes.map((lane) => (isObject(lane) ? upgradeLane(lane, value.settings) : lane));
  }
  const trace = /** @type {Trace} */ (value);
  try {
    validate(trace, SCHEMA);
    checkTrace(trace);
  } catch (error) {
    if (!(error instanceof Damage)) throw error;
    throw new Refusal(`${name} is damaged: ${[error.path.join("."), error.message].filter(Boolean).join(": ")}.`);
  }
  return finished(trace);
}

/**
 * What these delivered tokens add to the answer. A final EOS adds only the broken character that it may flush.
 * @type {(tokens: Token[], stopReason: Lane["stop_reason"]) => string}
 */
export function answerText(tokens, stopReason) {
  const texts = tokens.map(({ text }) => text);
  if (stopReason === "eos") texts.push(texts.pop()?.match(/^\ufffd*/)?.[0] ?? "");
  return texts.join("");
}

/** @type {(lane: Lane, source: unknown, stopReason: Lane["stop_reason"]) => void} */
export function addRound(lane, source, stopReason) {
  const round = /** @type {Round} */ (structuredClone(source));
  validate(round, { $ref: "#/$defs/Round" });
  checkRound(round);
  const delivered = round.tokens.filter(isDelivered);
  lane.rounds.push(round);
  lane.stop_reason = stopReason;
  lane.token_ids.push(...delivered.map(({ id }) => id));
  lane.text += answerText(delivered, stopReason);
}

/**
 * A shallow copy in which the lanes that still run are cancelled, and every lane has its summary.
 * @type {(trace: Trace) => Trace}
 */
export function finished(trace) {
  const lanes = trace.lanes.map((lane) => ({ ...lane, stop_reason: lane.stop_reason ?? "cancelled" }));
  const copy = { ...trace, lanes };
  for (const lane of lanes) lane.summary = summarise(copy, lane);
  return copy;
}

/** @param {Trace} trace */
export const isRunning = (trace) => trace.lanes.some((lane) => lane.stop_reason === null);
