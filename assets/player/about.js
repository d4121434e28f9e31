// How each method works, and exactly what ran.

import { h, panel } from "./dom.js";
import { duration } from "./format.js";
import { METHODS, lanesOf, nameOf, placement } from "./methods.js";

const TUNING = {
  tuned: "tuned by a benchmark of this preset",
  provisional: "provisional: not yet tuned by a benchmark",
  calibrated: "calibrated from passes timed on this machine",
};

const KEYS =
  "Keys, with the focus in the player: space plays and pauses, ← and → step by round (with Shift, by pass), " +
  "Home and End jump, + and − change the speed. In a lane's text or the tree, the arrows move between tokens.";

export function howItWorks() {
  const cite = ({ title, arxiv }) =>
    h(
      "a",
      { href: `https://arxiv.org/abs/${arxiv}`, target: "_blank", rel: "noopener noreferrer" },
      `${title}, arXiv ${arxiv}`,
    );
  const methods = Object.entries(METHODS)
    .reverse()
    .map(([method, { name, how, paper }]) =>
      h("", { "data-method": method }, h("h3", {}, name), h("p", {}, how), paper && cite(paper)),
    );
  return panel("how", "How it works", "", h(".explanations", {}, methods), h("p.note", {}, KEYS));
}

const facts = (title, entries) =>
  h(
    "",
    {},
    h("h3", {}, title),
    h(
      "dl",
      {},
      entries.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
    ),
  );

export function runDetails(trace) {
  const { models, versions, hardware, created, preset, tuning, calibration } = trace.environment;
  const model = ({ id, revision, dtype, device, kernel, adapter }) =>
    [
      id + (revision ? ` @ ${revision.slice(0, 7)}` : ""),
      adapter && `adapter ${adapter}`,
      dtype,
      device,
      `${kernel} kernel`,
    ]
      .filter(Boolean)
      .join(" · ");
  const costs = Object.entries(calibration ?? {}).map(([role, passes]) => [
    `${role} pass`,
    Object.entries(passes)
      .map(([tokens, seconds]) => `${tokens}: ${duration(seconds)}`)
      .join(", "),
  ]);
  return h(
    "details.card.run-details",
    {},
    h("summary", {}, "This run: prompt, models, settings and machine"),
    h("h3", {}, `Prompt, ${trace.prompt_ids.length} tokens`),
    h("p.full-prompt", {}, trace.prompt),
    h(
      ".facts",
      {},
      facts("Models and lanes", [
        ...Object.entries(models).map(([role, each]) => [role, model(each)]),
        ...lanesOf(trace).map((lane) => [nameOf(lane), placement(lane)]),
      ]),
      facts(
        "Settings",
        Object.entries(trace.settings).map(([name, value]) => [
          name,
          typeof value === "string" ? value : JSON.stringify(value),
        ]),
      ),
      facts("Machine", [
        ["hardware", hardware],
        ["run at", created],
        ["preset", preset ?? "none"],
        ["defaults", TUNING[tuning]],
        ...costs,
        ...Object.entries(versions),
      ]),
    ),
  );
}

/** The models and hardware, in one line. */
export function provenance({ environment: { models, hardware } }) {
  const name = (role) => models[role]?.id.split(/[\\/]/).filter(Boolean).at(-1);
  const drafts = [...new Set([name("draft"), name("pard")].filter(Boolean))];
  return [name("target"), drafts.length && `drafts by ${drafts.join(" and ")}`, hardware].filter(Boolean).join(" · ");
}
