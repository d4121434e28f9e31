// A lane's text as chips. Rounds are added and taken off one by one, so old chips are never rebuilt.

import { h, onChange, prefersStill, setChildren, setText } from "./dom.js";
import { count, visible } from "./format.js";
import { STATES, nameOf } from "./methods.js";
import { isDelivered } from "./metrics.js";
import { describeToken, inspectable } from "./tooltip.js";

// The browser lays out a whole block for any change in it. A block ends at a line break if it can.
const BLOCK_CHIPS = { least: 80, most: 400 };

const graphemes = new Intl.Segmenter();

/** Whether `text` continues the character that `before` ends with, as in a joined emoji. */
function continues(before, text) {
  if (!before || !text || text[0] < "\u0300") return false;
  return graphemes.segment(before + text).containing(before.length).index < before.length;
}

function chip(token, state, text, parts = 0) {
  const element = document.createElement("span");
  element.className = `token ${state}`;
  element.textContent = text;
  const note = () => parts > 0 && h("p.note", {}, `It completes a character begun by ${count(parts, "earlier token")}.`);
  return inspectable(element, () => [describeToken(token, state), note()]);
}

export function createTokens(lane) {
  const [blocks, ghosts, clean] = [h(".chips", {}, h(".chip-block")), h("span.ghosts"), h(".clean-text")];
  const start = { chips: [], joins: [], host: null, parts: 0, tokens: 0, text: "" };
  const shown = []; // for each round: its chips, what it joined to earlier ones, and the state after it

  function place(element, host) {
    const size = blocks.lastChild.childNodes.length;
    const breaks = size >= BLOCK_CHIPS.least && blocks.lastChild.lastChild === host && host.textContent.endsWith("\n");
    if (breaks || size >= BLOCK_CHIPS.most) blocks.append(h(".chip-block"));
    blocks.lastChild.append(element);
  }

  function push(round) {
    const entry = { ...(shown.at(-1) ?? start), chips: [], joins: [] };
    for (const token of round.tokens) {
      const { host, parts } = entry;
      const delivered = isDelivered(token);
      entry.tokens += delivered;
      if (delivered) entry.text += token.text;
      if (delivered) entry.parts = token.text ? 0 : parts + 1;
      if (delivered && continues(host?.textContent, token.text)) {
        entry.joins.unshift([host, host.textContent]);
        host.textContent += token.text;
      } else if (!delivered || token.text) {
        const element = delivered ? chip(token, token.state, token.text, parts) : chip(token, token.state, visible(token.text));
        place(element, host);
        entry.chips.push(element);
        if (delivered) entry.host = element;
      }
    }
    shown.push(entry);
  }

  function pop() {
    const { chips, joins } = shown.pop();
    for (const [host, text] of joins) host.textContent = text;
    for (const element of chips) element.remove();
    while (blocks.children.length > 1 && !blocks.lastChild.firstChild) blocks.lastChild.remove();
  }

  const markLatest = (on) => shown.at(-1)?.chips.forEach((element) => element.classList.toggle("latest", on));

  const draw = onChange(({ done, ghosts: drafts }, playing) => {
    ghosts.remove();
    if (done !== shown.length) {
      const landing = playing && done === shown.length + 1 && !prefersStill();
      markLatest(false);
      while (shown.length > done) pop();
      while (shown.length < done) push(lane.rounds[shown.length]);
      markLatest(true);
      setText(clean, shown.at(-1)?.text ?? "");
      if (landing) shown.at(-1).chips.at(-1)?.animate({ opacity: [0.2, 1] }, 160);
    }
    setChildren(ghosts, drafts.map((token) => chip(token, "ghost", visible(token.text))));
    blocks.lastChild.append(ghosts);
  });

  const label = `${nameOf(lane)}: text. The arrow keys inspect its tokens.`;
  return {
    element: h(".text.inspects", { tabindex: 0, role: "group", "aria-label": label }, blocks, clean),
    draw: (moment, playing) => draw(`${moment.done},${moment.ghosts.length}`, moment, playing),
    delivered: () => shown.at(-1)?.tokens ?? 0,
  };
}

export function createLegend() {
  const items = Object.entries(STATES).map(([state, { name, meaning }]) =>
    h("li", { title: meaning }, h(`span.token.latest.${state}`, {}, name)));
  return h("ul.legend", { "aria-label": "Token states" }, items);
}
