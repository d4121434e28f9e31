// The what-if panel: controls for the projection, and its result beside what was measured.

/** @import { Lane, Trace } from "../model/records.js" */
/** @import { Hardware } from "../model/projection.js" */
/** @import { Part } from "./board.js" */
import { h, panel, setChildren, setShare } from "../dom.js";
import { rate, times } from "../format.js";
import { ofLane } from "../looks.js";
import { summarise } from "../model/metrics.js";
import { canOverlap, measuredHardware, project } from "../model/projection.js";
import { isRunning } from "../model/trace.js";

const MILLISECONDS = {
  unit: "ms",
  scale: 1000,
  least: 0.001,
  slider: { min: -1, max: 3, step: 0.02 },
  to: Math.log10,
  from: (/** @type {number} */ at) => 10 ** at,
};
const PERCENT = { unit: "%", scale: 100, least: 0, slider: { min: 0, max: 100, step: 0.5 }, to: Number, from: Number };
/** @typedef {[key: "target" | "extra" | "draft", name: string, kind: typeof MILLISECONDS]} Control */
/** @type {Control[]} */
const CONTROLS = [
  ["target", "Large model's pass", MILLISECONDS],
  ["extra", "Each extra token in it", PERCENT],
  ["draft", "Small model's pass", MILLISECONDS],
];

/** @type {(format: (value: number) => string, range: number[]) => string} */
const between = (format, [low, high]) =>
  format(low) === format(high) ? format(low) : `${format(low)} to ${format(high)}`;

/** @type {(hardware: Hardware, control: Control, changed: () => void) => {element: HTMLElement, reset: () => void}} */
function control(hardware, [key, name, { unit, scale, least, slider, to, from }], changed) {
  /** @param {number} value */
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
  /** @type {(value: number, source?: HTMLElement) => void} */
  const show = (value, source) => {
    if (source !== box) box.value = String(tidy(value));
    if (source !== range) range.value = String(to(value));
    range.setAttribute("aria-valuetext", `${tidy(value)} ${unit}`);
    setShare(range, (range.valueAsNumber - slider.min) / (slider.max - slider.min));
  };
  /** @type {(value: number, source: HTMLElement) => void} */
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

/** @type {(lane: Lane, hardware: Hardware) => string} */
function secondDevice(lane, hardware) {
  const [shared, own] = [false, true].map((dedicated) => between(times, project(lane, { ...hardware, dedicated })));
  const range = lane.overlap
    ? ""
    : " This run took turns, so that is a range: from overlapping only after its hits, to hiding all the drafting.";
  return `${lane.label} can draft while the large model checks, so it gains from a second device: ${shared} on one, ${own} on two.${range}`;
}

/** @type {(trace: Trace, lanes: Lane[]) => HTMLElement[]} */
function projector(trace, lanes) {
  const [hardware, bars, text] = [measuredHardware(trace), h(".projected"), h(".second-device")];
  const measured = lanes.map((lane) => times(summarise(trace, lane).speedup));

  function update() {
    const results = lanes.map((lane) => project(lane, hardware));
    const most = Math.max(1, ...results.flat());
    setChildren(
      bars,
      lanes.map((lane, at) => {
        const [low, high] = results[at];
        const speed = between(rate, [low / hardware.target, high / hardware.target]);
        const row = h(
          ".breakdown-row",
          {},
          h("b", {}, lane.label),
          h(
            "",
            {},
            h(".stack", {}, setShare(h("i.low"), low / most), high > low && setShare(h("i.high"), (high - low) / most)),
            h(
              "p.note",
              {},
              h("b.projected-speedup", {}, `≈ ${between(times, [low, high])}`),
              ` · ${speed} tokens/s projected · measured ${measured[at]}`,
            ),
          ),
        );
        return ofLane(row, lane);
      }),
    );
    setChildren(
      text,
      lanes.filter(canOverlap).map((lane) => h("p.note", {}, secondDevice(lane, hardware))),
    );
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
        h("label.switch", {}, dedicated, "Small model on its own device"),
        h("button.action", { type: "button", onclick: reset }, "Back to this run"),
      ),
      text,
    ),
    bars,
  ];
}

/** @type {(trace: Trace) => Part} */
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
      const lanes = trace.lanes.filter((lane) => lane.rounds.length);
      setChildren(
        body,
        lanes.length && !isRunning(trace) ? projector(trace, lanes) : h("p.note", {}, "It needs a finished run."),
      );
    },
  };
}
