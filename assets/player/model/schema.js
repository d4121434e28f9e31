// Checks a value against the trace's JSON Schema, and fills in its defaults. Fields that it doesn't know are kept.

import { SCHEMA } from "./generated.js";

/**
 * The keywords that are understood. The generated schema is type-checked against them, so it can't use another.
 * @typedef {object} Schema
 * @property {string} [$ref]
 * @property {Record<string, Schema>} [$defs]
 * @property {Schema[]} [anyOf]
 * @property {unknown[]} [enum]
 * @property {keyof typeof TYPES} [type]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 * @property {Schema | true} [additionalProperties]
 * @property {Schema} [items]
 * @property {Schema[]} [prefixItems]
 * @property {number} [minItems]
 * @property {number} [maxItems]
 * @property {number} [minLength]
 * @property {number} [minimum]
 * @property {number} [maximum]
 * @property {number} [exclusiveMaximum]
 * @property {unknown} [default]
 * @property {string} [title]
 * @property {string} [description]
 */

export class Damage extends Error {
  /** @type {string[]} */
  path = [];
}

/** @type {(value: unknown) => value is Record<string, any>} */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

const TYPES = {
  string: { name: "text", test: (/** @type {unknown} */ value) => typeof value === "string" },
  boolean: { name: "true or false", test: (/** @type {unknown} */ value) => typeof value === "boolean" },
  null: { name: "null", test: (/** @type {unknown} */ value) => value === null },
  number: { name: "a number", test: Number.isFinite },
  integer: { name: "a whole number", test: Number.isInteger },
  array: { name: "a list", test: Array.isArray },
  object: { name: "an object", test: isObject },
};

/** @type {(holds: boolean, complaint: string) => void} */
export function demand(holds, complaint) {
  if (!holds) throw new Damage(complaint);
}

/**
 * Run a check of one part, and name the part in any damage that it finds.
 * @type {(key: string | number, check: () => void) => void}
 */
export function within(key, check) {
  try {
    check();
  } catch (error) {
    if (error instanceof Damage) error.path.unshift(String(key).slice(0, 40));
    throw error;
  }
}

/** @type {(value: Record<string, unknown>, schema: Schema) => void} */
function checkFields(value, { properties = {}, required = [], additionalProperties: others = true }) {
  for (const key in properties) {
    within(key, () => {
      if (value[key] !== undefined) return validate(value[key], properties[key]);
      demand(!required.includes(key), "it is missing");
      value[key] = structuredClone(properties[key].default);
    });
  }
  if (others !== true) for (const key in value) within(key, () => validate(value[key], others));
}

/** @type {(value: unknown[], schema: Schema) => void} */
function checkItems(value, { items = {}, prefixItems = [], minItems = 0, maxItems = Infinity }) {
  demand(value.length >= minItems, "it has too few items");
  demand(value.length <= maxItems, "it has too many items");
  value.forEach((item, index) => within(index, () => validate(item, prefixItems[index] ?? items)));
}

/** @type {(value: number, schema: Schema) => void} */
function checkRange(value, { minimum = -Infinity, maximum = Infinity, exclusiveMaximum = Infinity }) {
  if (value < minimum) throw new Damage(`it must be at least ${minimum}`);
  if (value > maximum) throw new Damage(`it must be at most ${maximum}`);
  if (value >= exclusiveMaximum) throw new Damage(`it must be less than ${exclusiveMaximum}`);
}

/** @type {(value: unknown, schema: Schema) => void} Throws `Damage`. */
export function validate(value, schema) {
  if (schema.$ref) return validate(value, SCHEMA.$defs?.[schema.$ref.slice("#/$defs/".length)] ?? {});
  if (schema.anyOf) {
    const fitting = schema.anyOf.find(({ type = "object" }) => TYPES[type].test(value));
    return validate(value, fitting ?? schema.anyOf[0]);
  }
  if (schema.enum && !schema.enum.includes(value)) throw new Damage(`it must be ${schema.enum.join(" or ")}`);
  if (schema.type && !TYPES[schema.type].test(value)) throw new Damage(`it must be ${TYPES[schema.type].name}`);
  if (typeof value === "number") checkRange(value, schema);
  else if (typeof value === "string") demand(value.length >= (schema.minLength ?? 0), "it is too short");
  else if (Array.isArray(value)) checkItems(value, schema);
  else if (isObject(value)) checkFields(value, schema);
}
