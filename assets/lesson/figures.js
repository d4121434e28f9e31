// The lesson's small figures. Every length and number in them comes from a recording.

import { h } from "../page/dom.js";
import { PALETTE } from "../player/model/generated.js";
import { lengthOf } from "../player/model/metrics.js";
import { describeRounds } from "../player/model/rounds.js";
import { plainPass } from "./recordings.js";

/** @import { Lane, Token } from "../player/model/records.js" */
/** @import { Found } from "./recordings.js" */
/** @typedef {{start: number, end: number, model: string}} Pass */
/** @typedef {{label: string, passes: Pass[], lane: Lane, note?: string}} Row */

/** @param {number} seconds */
export const ms = (seconds) => `${(seconds * 1000).toFixed(seconds < 0.00995 ? 1 : 0)} ms`;

/** @param {number} share */
export const percent = (share) => (share > 0 && share < 0.005 ? "under 1%" : `${Math.round(share * 100)}%`);

/**
 * @param {number} count
 * @param {string} one
 * @param {string} [many]
 */
export const counted = (count, one, many = `${one}s`) => `${count} ${count === 1 ? one : many}`;

/** @param {string} text a token's */
const visible = (text) => text.replaceAll("\n", "↵").trim() || "␣";

/** @param {string} text a token's */
export const quoted = (text) => h("code", {}, visible(text));

/** @param {Lane} lane */
const colourOf = (lane) => PALETTE[lane.colour % PALETTE.length].either;

/**
 * Rows of passes on one time scale.
 * @param {string} caption
 * @param {Row[]} rows
 */
export function timeFigure(caption, rows) {
  const ends = rows.map((row) => Math.max(...row.passes.map((pass) => pass.end)));
  const scale = 100 / Math.max(...ends);
  const drawn = rows.map(({ label, passes, lane, note }, index) => {
    const blocks = passes.map(({ start, end, model }) =>
      h("i", { class: model, style: `left: ${start * scale}%; width: ${(end - start) * scale}%` }),
    );
    const bar = h("div", { class: "track", style: `--lane: ${colourOf(lane)}` }, blocks);
    return h("div", { class: "figure-row" }, h("span", {}, label), h("b", {}, note ?? ms(ends[index])), bar);
  });
  const models = new Set(rows.flatMap((row) => row.passes.map((pass) => pass.model)));
  const key = [...models].sort().map((model) => h("span", {}, h("i", { class: model }), `${model} pass`));
  return h("figure", {}, h("figcaption", {}, caption, key.length > 1 && h("span", { class: "key" }, key)), drawn);
}

/**
 * @param {number} count
 * @param {number} seconds of each
 * @param {string} model
 * @returns {Pass[]}
 */
export const inTurn = (count, seconds, model) =>
  Array.from({ length: count }, (_, index) => ({ start: index * seconds, end: (index + 1) * seconds, model }));

/**
 * A round beside the target writing as many tokens alone.
 * @param {Found} found
 */
export function againstBaseline({ lane, baseline, round, facts }) {
  const passes = round.spans.map(({ start, end, model }) => ({
    start: start - round.start,
    end: end - round.start,
    model,
  }));
  return timeFigure(`Time to write ${counted(facts.delivered, "token")}`, [
    { label: "The target alone", passes: inTurn(facts.delivered, plainPass(baseline), "target"), lane: baseline },
    { label: "This round", passes, lane, note: ms(lengthOf(round)) },
  ]);
}

/**
 * How much of the tree outlived each round of a lane, with the found round marked.
 * @param {Found} found
 */
export function carriedOver({ lane, facts }) {
  const rounds = describeRounds(lane);
  const most = Math.max(1, ...rounds.map(({ kept }) => kept));
  const columns = rounds.map(({ index, outcome, kept }) => {
    const bar = h("i", { style: `height: ${(100 * kept) / most}%` });
    return h("span", { class: index === facts.index && "shown" }, outcome === "miss" ? "×" : bar);
  });
  const [hits, misses] = ["hit", "miss"].map((kind) => rounds.filter(({ outcome }) => outcome === kind).length);
  return h(
    "figure",
    { style: `--lane: ${colourOf(lane)}` },
    h("figcaption", {}, "Guesses kept after each round"),
    h("div", { class: "columns", "aria-hidden": "true" }, columns),
    h(
      "p",
      { class: "key" },
      `${counted(hits, "hit")} and ${counted(misses, "miss", "misses")} (×) in ${rounds.length} rounds`,
    ),
  );
}

/**
 * What each model thought should stand where a guess was rejected.
 * @param {Token} rejected
 */
export function beliefs({ draft, target }) {
  const columns = Object.entries({ draft, target }).map(([model, belief]) => {
    const rows = (belief?.top ?? []).slice(0, 3).map(([text, share], place) => {
      const bar = h(
        "div",
        { class: "track" },
        h("i", { class: place ? "" : `first ${model}`, style: `width: ${share * 100}%` }),
      );
      return h("div", { class: "figure-row" }, quoted(text), h("b", {}, percent(share)), bar);
    });
    return h("div", {}, h("p", {}, `The ${model}’s choices`), rows);
  });
  return h("figure", { class: "beliefs" }, columns);
}

/** @param {Lane[]} lanes */
export function standings(lanes) {
  /** @param {Lane} lane */
  const speedup = (lane) => lane.summary?.speedup ?? 0;
  const best = Math.max(...lanes.map(speedup));
  const rows = lanes.map((lane) => {
    const bar = h("i", { class: "target", style: `width: ${(100 * speedup(lane)) / best}%` });
    return h(
      "div",
      { class: "figure-row" },
      h("span", {}, h("strong", {}, lane.label), ` ${lane.about}`),
      h("b", {}, `${speedup(lane).toFixed(2)}×`),
      h("div", { class: "track", style: `--lane: ${colourOf(lane)}` }, bar),
    );
  });
  return h(
    "figure",
    { class: "standings" },
    h("figcaption", {}, "Speed against the target alone, in one recorded race"),
    rows,
  );
}
