// Reading a trace, and growing one during a live race. The limits are those of decoding/limits.py.

import { isDelivered, summarise } from "./metrics.js";
import { Damage, checkRound, checkTrace, isObject } from "./schema.js";

const FORMAT_VERSION = 1;
const MAX_TRACE_BYTES = 64 * 2 ** 20;
const MAX_JSON_DEPTH = 32;

/** A message for the reader. */
export class Refusal extends Error {}

function checkSize(blob, name) {
  if (blob.size > MAX_TRACE_BYTES)
    throw new Refusal(`${name} is larger than the limit of ${MAX_TRACE_BYTES / 2 ** 20} MB.`);
}

function checkValues(value, name, depth = 1) {
  if (typeof value === "string" && /\p{Surrogate}/u.test(value)) {
    throw new Refusal(`${name} is not valid JSON: a text holds half of a character.`);
  }
  if (typeof value !== "object" || value === null) return;
  if (depth > MAX_JSON_DEPTH) throw new Refusal(`${name} is nested deeper than the limit of ${MAX_JSON_DEPTH} levels.`);
  for (const child of Object.values(value)) checkValues(child, name, depth + 1);
}

function parse(json, name) {
  checkSize(new Blob([json]), name);
  try {
    return JSON.parse(json);
  } catch (error) {
    throw new Refusal(`${name} is not valid JSON: ${error.message}.`);
  }
}

/** The text of a file in UTF-8, or in UTF-16 with a byte-order mark. */
export async function readFile(file) {
  checkSize(file, file.name);
  try {
    const bytes = new Uint8Array(await file.arrayBuffer());
    const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()] ?? "utf-8";
    return new TextDecoder(encoding, { fatal: true }).decode(bytes);
  } catch {
    throw new Refusal(`${file.name} is not valid JSON: it can't be read as text.`);
  }
}

/** A checked copy of a trace, given as an object or as JSON. Stored summaries are dropped. */
export function readTrace(source, name) {
  const value = typeof source === "string" ? parse(source, name) : source;
  checkValues(value, name);
  const version = isObject(value) ? value.format_version : null;
  if (!Number.isInteger(version)) throw new Refusal(`${name} is not a Draftrace trace: it has no format_version.`);
  if (version > FORMAT_VERSION)
    throw new Refusal(`${name} has format version ${version}; update Draftrace to open it.`);
  try {
    return checkTrace(value);
  } catch (error) {
    if (!(error instanceof Damage)) throw error;
    throw new Refusal(`${name} is damaged: ${[error.path.join("."), error.message].filter(Boolean).join(": ")}.`);
  }
}

/** What these delivered tokens add to the answer. A final EOS adds only the broken character that it may flush. */
export function answerText(tokens, stopReason) {
  const texts = tokens.map(({ text }) => text);
  if (stopReason === "eos") texts.push(texts.pop().match(/^\ufffd*/)[0]);
  return texts.join("");
}

export function addRound(lane, source, stopReason) {
  const round = checkRound(source);
  const delivered = round.tokens.filter(isDelivered);
  lane.rounds.push(round);
  lane.stop_reason = stopReason ?? null;
  lane.token_ids.push(...delivered.map(({ id }) => id));
  lane.text += answerText(delivered, stopReason);
}

export function summariseLanes(trace) {
  for (const lane of trace.lanes) lane.summary = summarise(trace, lane);
  return trace;
}

/** A copy in which the lanes that still run are cancelled, and every lane has its summary. */
export function finished(trace) {
  const lanes = trace.lanes.map((lane) => ({ ...lane, stop_reason: lane.stop_reason ?? "cancelled" }));
  return summariseLanes({ ...trace, lanes });
}

export const isRunning = (trace) => trace.lanes.some((lane) => lane.stop_reason === null);
