// The what-if panel: controls for the projection, and its result beside what was measured.

import { h, panel, setChildren, setShare } from "./dom.js";
import { rate, times } from "./format.js";
import { lanesOf, nameOf } from "./methods.js";
import { measuredHardware, project } from "./projection.js";
import { isRunning } from "./trace.js";

const MILLISECONDS = {
  unit: "ms",
  scale: 1000,
  least: 0.001,
  slider: { min: -1, max: 3, step: 0.02 },
  to: Math.log10,
  from: (at) => 10 ** at,
};
const PERCENT = { unit: "%", scale: 100, least: 0, slider: { min: 0, max: 100, step: 0.5 }, to: Number, from: Number };
const CONTROLS = [
  ["target", "Target pass", MILLISECONDS],
  ["extra", "Each extra token in it", PERCENT],
  ["draft", "Draft pass", MILLISECONDS],
];

const between = (format, [low, high]) =>
  format(low) === format(high) ? format(low) : `${format(low)} to ${format(high)}`;

function control(hardware, [key, name, { unit, scale, least, slider, to, from }], changed) {
  const tidy = (value) => Number(value.toPrecision(3));
  const box = h("input.amount", {
    type: "number",
    name: key,
    min: least,
    max: 1e6,
    step: "any",
    "aria-label": `${name}, ${unit}`,
  });
  const range = h("input", { type: "range", ...slider, "aria-label": name });
  const show = (value, source) => {
    if (source !== box) box.value = tidy(value);
    if (source !== range) range.value = to(value);
    range.setAttribute("aria-valuetext", `${tidy(value)} ${unit}`);
    setShare(range, (range.value - slider.min) / (slider.max - slider.min));
  };
  const set = (value, source) => {
    hardware[key] = value / scale;
    show(value, source);
    changed();
  };
  box.addEventListener("input", () => box.value !== "" && box.validity.valid && set(box.valueAsNumber, box));
  box.addEventListener("change", () => show(hardware[key] * scale));
  range.addEventListener("input", () => set(tidy(from(range.valueAsNumber)), range));
  return {
    element: h(".dial", {}, h("span", {}, name), range, box, h("span.note", {}, unit)),
    reset: () => show(hardware[key] * scale),
  };
}

function lesson(card, hardware) {
  const [shared, own] = [false, true].map((dedicated) => between(times, project(card, { ...hardware, dedicated })));
  const range = card.overlap
    ? ""
    : " This run took turns, so that is a range: from overlapping only after its hits, to hiding all the drafting.";
  return `Only CARD can draft while the target checks, so only it gains from a second device: ${shared} on one, ${own} on two.${range}`;
}

function projector(trace, lanes) {
  const [hardware, bars, text] = [{}, h(".projected"), h("p.note.lesson")];
  const card = lanes.find((lane) => lane.method === "card");

  function update() {
    const results = lanes.map((lane) => project(lane, hardware));
    const most = Math.max(1, ...results.flat());
    setChildren(
      bars,
      lanes.map((lane, at) => {
        const [low, high] = results[at];
        const speed = between(rate, [low / hardware.target, high / hardware.target]);
        return h(
          ".breakdown-row",
          { "data-method": lane.method },
          h("b", {}, nameOf(lane)),
          h(
            "",
            {},
            h(".stack", {}, setShare(h("i.low"), low / most), high > low && setShare(h("i.high"), (high - low) / most)),
            h(
              "p.note",
              {},
              h("b.projected-speedup", {}, `≈ ${between(times, [low, high])}`),
              ` · ${speed} tokens/s projected · measured ${times(lane.summary.speedup)}`,
            ),
          ),
        );
      }),
    );
    setChildren(text, card && lesson(card, hardware));
  }

  const controls = CONTROLS.map((each) => control(hardware, each, update));
  const dedicated = h("input", { type: "checkbox", role: "switch", name: "dedicated" });
  dedicated.addEventListener("change", () => {
    hardware.dedicated = dedicated.checked;
    update();
  });

  function reset() {
    Object.assign(hardware, measuredHardware(trace));
    dedicated.checked = hardware.dedicated;
    for (const each of controls) each.reset();
    update();
  }

  reset();
  return [
    h(
      ".dials",
      {},
      controls.map(({ element }) => element),
      h(
        ".dial-actions",
        {},
        h("label.switch", {}, dedicated, "Draft on its own device"),
        h("button.action", { type: "button", onclick: reset }, "Back to this run"),
      ),
      text,
    ),
    bars,
  ];
}

export function createWhatIf(trace) {
  const body = h(".what-if-body");
  const element = panel(
    "what-if",
    ["What if ", h("span.tag", {}, "Projection, not a measurement")],
    "This run's rounds, re-timed for other hardware.",
    body,
  );
  return {
    element,
    refresh() {
      const lanes = lanesOf(trace).filter((lane) => lane.rounds.length);
      setChildren(
        body,
        lanes.length && !isRunning(trace) ? projector(trace, lanes) : h("p.note", {}, "It needs a finished run."),
      );
    },
  };
}
