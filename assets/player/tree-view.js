// CARD's mechanism: this round's tree as it grows, beside what became of the last one.

import { h, onChange, setChildren, svg } from "./dom.js";
import { probability, short } from "./format.js";
import { draftPasses, lengthOf, targetPass } from "./metrics.js";
import { passBar } from "./passes.js";
import { lastCommitted } from "./slots.js";
import { describeToken, inspectable, tipTitle } from "./tooltip.js";
import { layOut, treeOf } from "./tree.js";

const ROWS = 4;
const LEAST_COLUMNS = 6;
const BOX = 0.8; // a named node's share of its column
const DOTS_TOP = 78; // percent of the height

function stateOf(node, { resolved, checking }) {
  if (node.depth === 0) return "root";
  if (!resolved) return checking && node.token ? "ghost" : "cached";
  if (node.token?.state === "accepted") return "accepted";
  if (node.walked) return "hit";
  if (node.kept) return "kept";
  return node.token?.state === "rejected" ? "rejected" : "pruned";
}

/** Each node's left edge, right edge and middle, in percent. The whole round is placed, so nothing moves as it grows. */
function positions(tree, labelled) {
  const layers = layOut(tree, ROWS);
  const column = 100 / Math.max(labelled ? LEAST_COLUMNS : 0, layers.length);
  const row = (layers.some(({ rest }) => rest.length) ? DOTS_TOP - 2 : 100) / ROWS;
  const places = new Map();
  layers.forEach(({ named, rest }, depth) => {
    const [left, width] = [depth * column, column * BOX];
    const [from, to] = labelled ? [left, left + width] : [left + width / 2, left + width / 2];
    named.forEach((node, at) => places.set(node.id, { left: from, right: to, y: (at + 0.5) * row, named: true }));
    const across = Math.max(10, Math.ceil(rest.length / 5));
    rest.forEach((node, at) => {
      const x = left + (width * ((at % across) + 0.5)) / across;
      places.set(node.id, { left: x, right: x, y: DOTS_TOP + 2 + 4.4 * Math.floor(at / across) });
    });
  });
  return places;
}

function label(node, state, place, rootText) {
  const element = h(`span.slot.tree-node.${state}`, {}, node.depth ? short(node.text) : rootText);
  Object.assign(element.style, { left: `${place.left}%`, width: `${place.right - place.left}%`, top: `${place.y}%` });
  if (node.depth === 0) return element;
  return inspectable(element, () => [
    node.token && state !== "cached"
      ? describeToken(node.token, state === "ghost" ? state : undefined)
      : tipTitle(node.text, state),
    h(
      "p.note",
      {},
      `Layer ${node.depth}: ${probability(node.p)} given its parent, ${probability(node.weight)} for the whole path.`,
    ),
  ]);
}

/** With `rootText` the named nodes carry their tokens; without it all are dots. */
function picture(tree, moment, rootText) {
  const places = positions(tree, Boolean(rootText));
  const grown = [...tree.nodes.values()].filter((node) => moment.resolved || node.pass <= moment.passes);
  const [edges, dots, labels] = [{}, {}, []];
  const add = (paths, name, piece) => (paths[name] = (paths[name] ?? "") + piece);
  for (const node of grown) {
    const [place, state] = [places.get(node.id), stateOf(node, moment)];
    const [x, y] = [place.left.toFixed(2), place.y.toFixed(2)];
    if (place.named && rootText) labels.push(label(node, state, place, rootText));
    else add(dots, `dot ${state} ${place.named ? "" : "minor"}`, `M${x} ${y}h0`);
    if (node.depth === 0 || !(place.named || rootText)) continue;
    const from = places.get(node.parent);
    const [x0, y0, bend] = [from.right, from.y, (from.right + place.left) / 2].map((value) => value.toFixed(2));
    add(edges, `edge ${state} ${place.named ? "" : "minor"}`, `M${x0} ${y0}C${bend} ${y0} ${bend} ${y} ${x} ${y}`);
  }
  const paths = [...Object.entries(edges).reverse(), ...Object.entries(dots)].map(([name, d]) =>
    svg("path", { class: name, d }),
  );
  const drawing = svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" }, paths);
  return [drawing, labels];
}

function lastRound(lane, index) {
  if (index === 0) return h("p.caption", {}, "Last round");
  const tree = treeOf(lane, index - 1);
  const outcome = tree.hit ? `${tree.kept} kept, ${tree.lost} pruned` : `${tree.lost} dropped`;
  return [
    h("p.caption", {}, "Last round: ", h(`b.${tree.hit ? "was-hit" : "was-miss"}`, {}, tree.hit ? "hit" : "miss")),
    h(".tree", {}, picture(tree, { resolved: true })),
    h("p.caption", {}, outcome),
  ];
}

export function createTreeView(lane) {
  const [before, passes] = [h(".before"), h(lane.overlap ? ".pass-pair.overlapped" : ".pass-pair")];
  const tree = h(".tree.inspects", {
    tabindex: 0,
    role: "group",
    "aria-label": "CARD's tree. The arrow keys inspect its nodes.",
  });
  let bars = [];

  const beginRound = onChange(({ round, index }) => {
    bars = [passBar("draft", draftPasses(round)), passBar("target", [targetPass(round)])];
    if (lane.overlap) for (const bar of bars) bar.element.style.width = `${(100 * bar.seconds) / lengthOf(round)}%`;
    setChildren(
      passes,
      bars.map((bar) => bar.element),
    );
    setChildren(before, lastRound(lane, index));
  });
  const grow = onChange((moment) =>
    setChildren(tree, picture(treeOf(lane, moment.index), moment, lastCommitted(lane, moment.index))),
  );

  return {
    element: h(".mechanism", {}, before, h(".now", {}, tree, passes)),
    draw(moment) {
      if (!moment.round) return;
      beginRound(moment.index, moment);
      grow(moment.key, moment);
      for (const bar of bars) bar.draw(moment.time);
    },
  };
}
