// Replays CARD's tree from each round's changes, as docs/trace-format.md describes, and lays it out.

import { isDrafted } from "./metrics.js";

const replays = new WeakMap();

/** One round's tree. A node's `pass` is the draft pass that grew it: 0 if it was there already. */
function replay(round, inherited) {
  const { root, layers, query, hit, next_root: next, refill } = round.tree ?? { layers: [], query: [], refill: [] };
  const nodes = new Map([[root, { id: root, depth: 0, weight: 1, pass: 0, kept: hit && root === next }]]);
  [inherited, ...layers].forEach((layer, pass) => {
    for (const { id, parent, text, p } of layer) {
      const above = nodes.get(parent);
      if (!above || nodes.has(id)) continue;
      const kept = above.kept || (hit && id === next);
      nodes.set(id, { id, parent, text, p, pass, kept, depth: above.depth + 1, weight: above.weight * p });
    }
  });
  const drafts = round.tokens.filter(isDrafted);
  query.forEach((id, at) => nodes.has(id) && (nodes.get(id).token = drafts[at]));
  for (let node = hit && nodes.get(next); node; node = node.depth && nodes.get(node.parent)) node.walked = true;

  const all = [...nodes.values()].slice(1);
  const kept = all.filter((node) => node.kept && node.id !== next);
  const lost = all.filter((node) => !node.kept && !node.walked && node.token?.state !== "accepted");
  return { nodes, hit, kept: kept.length, lost: lost.length, carried: [...kept, ...refill] };
}

export function treeOf(lane, index) {
  if (!replays.has(lane.rounds)) replays.set(lane.rounds, []);
  const trees = replays.get(lane.rounds);
  while (trees.length <= index) trees.push(replay(lane.rounds[trees.length], trees.at(-1)?.carried ?? []));
  return trees[index];
}

/**
 * The tree by depth. In each layer up to `rows` nodes are `named`: the query, the way to a hit, then the heaviest
 * whose parents are named. They are ordered so that no edges cross. The `rest` are drawn as dots.
 */
export function layOut({ nodes }, rows) {
  const byDepth = [];
  for (const node of nodes.values()) (byDepth[node.depth] ??= []).push(node);
  const rank = (node) => (node.token ? 3 : node.walked ? 2 : node.weight);
  const rowOf = new Map();
  return byDepth.map((layer) => {
    layer.sort((a, b) => rank(b) - rank(a));
    const named = layer.filter((node) => node.depth === 0 || rowOf.has(node.parent)).slice(0, rows);
    named.sort((a, b) => rowOf.get(a.parent) - rowOf.get(b.parent));
    named.forEach((node, row) => rowOf.set(node.id, row));
    return { named, rest: layer.filter((node) => !rowOf.has(node.id)) };
  });
}
