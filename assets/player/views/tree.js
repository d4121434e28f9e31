// A round's tree of guesses as it grows and is judged, above both models' passes on the round's own time axis.

/** @import { Round } from "../model/records.js" */
/** @import { Moment } from "../model/moment.js" */
/** @import { TreeNode } from "../model/tree.js" */
/** @import { State } from "../looks.js" */
/** @import { View } from "./index.js" */
import { h, svg } from "../dom.js";
import { probability } from "../format.js";
import { STATES } from "../looks.js";
import { draftPasses, lengthOf, targetPass } from "../model/metrics.js";
import { treeOf } from "../model/tree.js";
import { describeToken, inspectable, tipTitle } from "../panels/tooltip.js";
import { chip, rootChip } from "./chips.js";
import { passBar } from "./passes.js";
import { layOut } from "./tree-layout.js";

const SOURCES = new Map([
  ["draft", { mark: "●", name: "small model" }],
  ["lookup", { mark: "◆", name: "lookup" }],
  ["mask", { mark: "▲", name: "mask" }],
]);

/** @param {string} source */
const sourceOf = (source) => SOURCES.get(source) ?? { mark: "■", name: source };

/** @type {(node: TreeNode, moment: Moment) => State} A node that a hit keeps is still a guess. */
const stateOf = ({ fate }, { beat }) => (beat !== "outcome" || fate === "kept" || fate === "root" ? "drafted" : fate);

/** @type {(node: TreeNode, moment: Moment) => boolean} */
const isShown = (node, { beat, passes, proposed }) =>
  beat === "outcome" || (!node.late && (node.pass <= passes || (proposed && node.pass === Infinity)));

/** @type {(node: TreeNode, state: State) => unknown[]} */
function describe({ token, text, depth, chance, source }, state) {
  return [
    token ? describeToken(token, state) : [tipTitle(text, STATES[state].name), h("p.note", {}, STATES[state].meaning)],
    source && h("p.note", {}, `Guessed by: ${sourceOf(source).name}.`),
    chance !== null &&
      h("p.note", {}, `Layer ${depth}. The path to here was given a chance of ${probability(chance)}.`),
  ];
}

/** @type {(round: Round, brief: boolean) => ReturnType<typeof passBar>[]} */
function timedBars(round, brief) {
  return /** @type {const} */ (["draft", "target"]).map((model) => {
    const spans = model === "draft" ? draftPasses(round) : [targetPass(round)];
    const bar = passBar(model, spans, brief);
    spans.forEach((span, at) => {
      const [left, width] = [span.start - round.start, lengthOf(span)].map(
        (time) => `${(100 * time) / lengthOf(round)}%`,
      );
      Object.assign(bar.segments[at].style, { left, width });
    });
    return bar;
  });
}

/** @param {TreeNode[]} nodes */
function sourcesKey(nodes) {
  const sources = [...new Set(nodes.flatMap(({ source }) => source || []))].map(sourceOf);
  return (
    sources.length > 0 &&
    h("p.tree-key", {}, ["Guessed by", ...sources.map(({ mark, name }) => `${mark} ${name}`)].join("  "))
  );
}

/** @type {View} */
export function treePicture(moment, { lane, ems }) {
  const { nodes, outcome } = treeOf(lane, moment.index);
  const places = layOut(nodes, ems);
  const shown = nodes.filter((node) => isShown(node, moment));
  /** @type {Record<string, string>} */
  const paths = {};
  /** @type {(name: string, piece: string) => void} */
  const add = (name, piece) => void (paths[name] = (paths[name] ?? "") + piece);
  /** @type {HTMLElement[]} */
  const chips = [];

  for (const node of shown) {
    const [place, from] = [places.get(node), node.parent && places.get(node.parent)];
    if (!place) continue;
    const [state, roomy] = [stateOf(node, moment), place.size === "text"];
    const queried = Boolean(node.checked) && moment.proposed && moment.beat !== "outcome";
    if (place.size === "dot") {
      add(`dot ${state}`, `M${place.left} ${place.y}h0`);
      continue;
    }
    const element = from ? chip(node.text, state, roomy) : rootChip(lane, moment.index, roomy);
    const [left, top, width, height] = [place.left, place.y, place.right - place.left, place.height].map(
      (n) => `${n}%`,
    );
    Object.assign(element.style, { left, top, width, height });
    chips.push(element);
    if (!from) continue;

    const bend = (from.right + place.left) / 2;
    const edge = `M${from.right} ${from.y}C${bend} ${from.y} ${bend} ${place.y} ${place.left} ${place.y}`;
    add(`edge ${state}${queried ? " queried" : ""}`, edge);
    element.classList.toggle("queried", queried);
    element.classList.toggle("spare", state === "drafted" && !queried && moment.beat !== "outcome");
    if (node.source && roomy) element.prepend(h("small", {}, sourceOf(node.source).mark));
    else if (node.source && state === "drafted") element.textContent = sourceOf(node.source).mark;
    inspectable(element, () => describe(node, state));
    if (outcome && (state === "corrected" || state === "bonus")) {
      const flag = h(`b.flag.${outcome}`, {}, outcome);
      Object.assign(flag.style, { left: `${place.right}%`, top: `${place.y}%` });
      chips.push(flag);
    }
  }

  const lines = Object.entries(paths).map(([name, d]) => svg("path", { class: name, d }));
  const drawing = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, lines);
  const bars = timedBars(moment.round, ems < 20);
  return {
    element: h(
      ".tree",
      {},
      h(".nodes", {}, drawing, chips),
      !moment.round.tree && (sourcesKey(shown) || h("p.tree-key")),
      bars.map((bar) => bar.element),
    ),
    draw: (clock) => bars.forEach((bar) => bar.draw(clock)),
  };
}
