// How lanes and the states of a token look and are named, wherever they appear.

/** @import { Lane, Token } from "./model/records.js" */
import { PALETTE } from "./model/generated.js";

/** @typedef {Token["state"] | "drafted"} State */

/** @type {Record<State, {name: string, mark: string, meaning: string}>} */
export const STATES = {
  drafted: { name: "drafted", mark: "?", meaning: "A guess that the large model hasn't judged yet." },
  accepted: { name: "accepted", mark: "✓", meaning: "A right guess: the large model picked the same token." },
  rejected: { name: "rejected", mark: "✕", meaning: "A wrong guess: the large model picked another token." },
  discarded: {
    name: "discarded",
    mark: "·",
    meaning: "A guess that is thrown away: the text went another way before it.",
  },
  corrected: { name: "corrected", mark: "↳", meaning: "The large model's own token, in place of a wrong guess." },
  bonus: { name: "added", mark: "+", meaning: "The large model's own token, where there was no guess to correct." },
};

/**
 * Give an element its lane's id, and its colour as `--lane`.
 * @type {<E extends HTMLElement | SVGElement>(element: E, lane: Lane) => E}
 */
export function ofLane(element, lane) {
  const { light, dark } = PALETTE[lane.colour % PALETTE.length];
  element.dataset.lane = lane.id;
  element.style.setProperty("--lane", `light-dark(${light}, ${dark})`);
  return element;
}
