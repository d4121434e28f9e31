// The shape of a trace, as in decoding/trace.py. Each checker returns a clean copy or throws `Damage`.

import { isDelivered } from "./metrics.js";

export class Damage extends Error {
  path = [];
}

export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

const rule = (test, complaint) => (value) => {
  if (!test(value)) throw new Damage(value === undefined ? "it is missing" : complaint);
  return value;
};

function at(key, check, value) {
  try {
    return check(value);
  } catch (error) {
    error.path?.unshift(String(key).slice(0, 40));
    throw error;
  }
}

const text = rule((value) => typeof value === "string", "it must be text");
const number = rule(Number.isFinite, "it must be a number");
const flag = rule((value) => typeof value === "boolean", "it must be true or false");
const count = rule((value) => Number.isSafeInteger(value) && value >= 0, "it must be a whole number, 0 or more");
const upTo = (most) => rule((n) => Number.isFinite(n) && n >= 0 && n <= most, `it must be a number from 0 to ${most}`);
const oneOf = (...options) => rule((value) => options.includes(value), `it must be ${options.join(" or ")}`);
const object = rule(isObject, "it must be an object");
const array = rule(Array.isArray, "it must be a list");
const seconds = upTo(1e9);
const probability = upTo(1);

const optional = (check) => (value) => (value === undefined || value === null ? null : check(value));
const preset = (check, otherwise) => (value) => check(value === undefined ? otherwise : value);
const listOf = (check) => (value) => array(value).map((item, index) => at(index, check, item));
const mapOf = (check) => (value) =>
  Object.fromEntries(Object.entries(object(value)).map(([key, item]) => [key, at(key, check, item)]));
const record =
  (fields, ...rules) =>
  (value) => {
    const copy = {};
    object(value);
    for (const key in fields) copy[key] = at(key, fields[key], value[key]);
    for (const check of rules) check(copy);
    return copy;
  };

const pair = rule((value) => Array.isArray(value) && value.length === 2, "it must be a text and a probability");
const belief = record({ p: probability, top: listOf((value) => [text(pair(value)[0]), probability(value[1])]) });
const node = record({ id: count, parent: count, token: count, text, p: probability });

const token = record({
  id: count,
  text,
  state: oneOf("accepted", "rejected", "discarded", "corrected", "bonus"),
  target: belief,
  draft: optional(belief),
  margin: optional(number),
});

const tree = record({
  root: count,
  layers: listOf(listOf(node)),
  query: listOf(count),
  hit: flag,
  next_root: count,
  refill: listOf(node),
});

export const checkRound = record(
  {
    start: seconds,
    end: seconds,
    spans: listOf(record({ model: oneOf("draft", "target"), start: seconds, end: seconds, tokens: count })),
    tokens: listOf(token),
    tree: optional(tree),
  },
  rule(
    ({ start, end, spans }) =>
      end - start >= 1e-9 && spans.every((span) => start <= span.start && span.start <= span.end && span.end <= end),
    "a round must take time, and hold its spans",
  ),
  rule(
    ({ spans, tokens }) => spans.filter((span) => span.model === "target").length === 1 && tokens.some(isDelivered),
    "a round must have one target pass and deliver a token",
  ),
);

const lane = record(
  {
    method: oneOf("baseline", "speculative", "pard", "card"),
    devices: mapOf(text),
    overlap: optional(oneOf("dedicated", "shared")),
    draft_prompt_seconds: preset(seconds, 0),
    token_ids: preset(listOf(count), []),
    text: preset(text, ""),
    stop_reason: optional(oneOf("eos", "length", "cancelled")),
    rounds: preset(listOf(checkRound), []),
  },
  rule(
    ({ token_ids, rounds }) =>
      token_ids.join() === rounds.flatMap((round) => round.tokens.filter(isDelivered).map(({ id }) => id)).join(),
    "token_ids differ from the tokens that the rounds deliver",
  ),
  rule(
    ({ rounds }) => rounds.every((round, index) => index === 0 || round.start >= rounds[index - 1].end),
    "the rounds are out of order",
  ),
);

const environment = record({
  created: text,
  preset: optional(text),
  hardware: text,
  models: mapOf(
    record({ id: text, revision: optional(text), dtype: text, device: text, kernel: text, adapter: optional(text) }),
  ),
  versions: mapOf(text),
  tuning: oneOf("tuned", "provisional", "calibrated"),
  calibration: optional(mapOf(mapOf(number))),
  notes: preset(listOf(text), []),
});

export const checkTrace = record(
  {
    format_version: oneOf(1),
    prompt: text,
    prompt_ids: listOf(count),
    prompt_seconds: preset(seconds, 0),
    settings: mapOf((value) => value),
    environment,
    lanes: listOf(lane),
  },
  rule(({ lanes }) => lanes.length > 0, "it has no lanes"),
  rule(
    ({ lanes }) => new Set(lanes.map(({ method }) => method)).size === lanes.length,
    "two lanes have the same method",
  ),
);
