// How to read the player, and exactly what ran.

/** @import { Lane, Model, Trace } from "../model/records.js" */
import { h, panel } from "../dom.js";
import { duration } from "../format.js";
import { STATES, ofLane } from "../looks.js";

const TUNING = {
  tuned: "tuned by a benchmark of this preset",
  provisional: "provisional: not yet tuned by a benchmark",
  calibrated: "calibrated from passes timed on this machine",
};

const TERMS = [
  ["large model", "The target. It picks every token of the text, so guessing can't change the answer."],
  ["small model", "The draft. It is quick, and only guesses."],
  ["pass", "One run of a model. Most of it goes into reading the weights, so checking a few guesses adds little."],
  ["round", "Guessing, then one pass of the large model."],
  ["hit", "The large model's own token was in the tree, so the guesses after it are kept."],
  ["miss", "The tree had guesses at that place, and the large model's token was none of them."],
  ["edge", "The tree had not grown as far as the large model's token. That is neither a hit nor a miss."],
];

const KEYS =
  "Space plays and pauses. With the focus in the player, ← and → step by round (with Shift, by beat), " +
  "Home and End jump, and + and − change the speed. In a lane's text or picture, the arrows move between tokens.";

/** @type {(title: string, entries: unknown[][]) => HTMLElement} */
function facts(title, entries) {
  const items = entries.map(([name, value]) => [h("dt", {}, [name]), h("dd", {}, [value])]);
  return h("", {}, h("h3", {}, title), h("dl", {}, items));
}

/** @param {Trace} trace */
export function howItWorks({ lanes }) {
  const methods = lanes.filter((lane) => lane === lanes.find(({ method }) => method === lane.method));
  const states = Object.entries(STATES).map(([state, { name, meaning }]) => [
    h(`span.chip.${state}`, {}, name),
    meaning,
  ]);
  const abouts = methods.map((lane) => [
    ofLane(h("b", {}, lane.label), lane),
    [lane.title && `${lane.title}. `, lane.about],
  ]);
  const columns = h(".facts", {}, facts("Lanes", abouts), facts("Tokens", states), facts("Terms", TERMS));
  return panel("how", "How to read it", "", columns, h("p.note", {}, KEYS));
}

/** @param {unknown} value */
const written = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/**
 * Where a lane's models ran, whether at the same time, and with which options.
 * @param {Lane} lane
 */
function setUp({ devices: { target = "?", draft }, overlap, options, draft_int8 }) {
  const where = !draft || draft === target ? target : `${target}, draft on ${draft}`;
  const chosen = Object.entries(options).map(([name, value]) => `${name}=${written(value)}`);
  return [overlap ? `overlapped, ${overlap} ${where}` : where, draft_int8 && "int8 draft", ...chosen]
    .filter(Boolean)
    .join(" · ");
}

/** @param {Model} model */
function modelLine({ id, revision, dtype, device, kernel, adapter }) {
  const name = revision ? `${id} @ ${revision.slice(0, 7)}` : id;
  return [name, adapter && `adapter ${adapter}`, dtype, device, `${kernel} kernel`].filter(Boolean).join(" · ");
}

/** @param {Trace} trace */
export function runDetails(trace) {
  const { models, versions, hardware, created, preset, tuning, calibration, peak_memory_bytes } = trace.environment;
  const costs = Object.entries(calibration ?? {}).map(([role, passes]) => [
    `${role} pass`,
    Object.entries(passes)
      .map(([tokens, seconds]) => `${tokens}: ${duration(seconds)}`)
      .join(", "),
  ]);
  const messages = trace.messages.length ? trace.messages : [{ role: "user", content: trace.prompt }];
  return panel(
    "run-details",
    "This run",
    "",
    facts(
      `Prompt, ${trace.prompt_ids.length} tokens`,
      messages.map(({ role, content }) => [role, content]),
    ),
    h(
      ".facts",
      {},
      facts("Models and lanes", [
        ...Object.entries(models).map(([role, model]) => [role, modelLine(model)]),
        ...trace.lanes.map((lane) => [lane.label, setUp(lane)]),
      ]),
      facts(
        "Settings",
        Object.entries(trace.settings).map(([name, value]) => [name, written(value)]),
      ),
      facts("Machine", [
        ["hardware", hardware],
        ["run at", created],
        ["preset", preset ?? "none"],
        ["defaults", TUNING[tuning]],
        ...(peak_memory_bytes ? [["peak memory", `${Math.round(peak_memory_bytes / 2 ** 20)} MB`]] : []),
        ...costs,
        ...Object.entries(versions),
      ]),
    ),
  );
}

/**
 * The models and hardware, in one line.
 * @param {Trace} trace
 */
export function provenance({ environment: { models, hardware } }) {
  /** @param {Model} model */
  const name = ({ id }) => id.split(/[\\/]/).filter(Boolean).at(-1);
  const { target, ...others } = models;
  const drafts = [...new Set(Object.values(others).map(name))].join(" and ");
  return [target && `Large model: ${name(target)}`, drafts && `small model: ${drafts}`, hardware]
    .filter(Boolean)
    .join(" · ");
}
