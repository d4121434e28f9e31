// A lane's text as chips. Rounds are added and taken off one by one, so old chips are never rebuilt.

import { h, onChange, prefersStill, setChildren, setText } from "./dom.js";
import { count, visible } from "./format.js";
import { STATES, nameOf } from "./methods.js";
import { isDelivered } from "./metrics.js";
import { describeToken, inspectable } from "./tooltip.js";
import { answerText } from "./trace.js";

// The browser lays out a whole block for any change in it. So a block ends once it has this many chips:
// after a line break, failing that before a space, failing that anywhere.
const BLOCK_CHIPS = { line: 24, word: 200, any: 260 };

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
  const note = () =>
    parts > 0 && h("p.note", {}, `It completes a character begun by ${count(parts, "earlier token")}.`);
  return inspectable(element, () => [describeToken(token, state), note()]);
}

export function createTokens(lane) {
  const [blocks, tail, clean] = [h(".chips", {}, h(".chip-block")), h("span"), h(".clean-text")];
  // For each round shown: the chips that it placed, what it joined to earlier ones, and the state after it.
  // `host` is the last delivered chip, and `parts` counts the tokens since it that ended inside a character.
  // Unused drafts are `waiting` while the line is `blank`, where they would shift its indentation.
  const shown = [];
  const start = { host: null, parts: 0, waiting: [], blank: true, tokens: 0, text: "" };

  function place(entry, element) {
    const {
      childNodes: { length: size },
      lastChild: last,
    } = blocks.lastChild;
    const lineEnded = last && last === entry.host && last.textContent.endsWith("\n");
    const boundary = lineEnded ? "line" : element.textContent.startsWith(" ") ? "word" : "any";
    if (size >= BLOCK_CHIPS[boundary]) blocks.append(h(".chip-block"));
    blocks.lastChild.append(element);
    entry.chips.push(element);
  }

  function deliver(entry, token) {
    const { host, parts } = entry;
    const flush = () => entry.waiting.splice(0).forEach((element) => place(entry, element));
    if (!entry.blank || token.text.startsWith("\n")) flush();
    if (continues(host?.textContent, token.text)) {
      entry.joins.unshift([host, host.textContent]);
      host.textContent += token.text;
    } else if (token.text) {
      const element = chip(token, token.state, token.text, parts);
      if (host && !host.classList.contains("alternate")) element.classList.add("alternate");
      place(entry, element);
      entry.host = element;
    }
    entry.parts = token.text ? 0 : parts + 1;
    entry.blank = (entry.blank || token.text.includes("\n")) && !token.text.split("\n").at(-1).trim();
    if (!entry.blank) flush();
  }

  function push(round) {
    const before = shown.at(-1) ?? start;
    const entry = { ...before, waiting: [...before.waiting], chips: [], joins: [] };
    for (const token of round.tokens) {
      if (isDelivered(token)) deliver(entry, token);
      else entry.waiting.push(chip(token, token.state, visible(token.text)));
    }
    const delivered = round.tokens.filter(isDelivered);
    entry.tokens += delivered.length;
    entry.text += answerText(delivered, round === lane.rounds.at(-1) && lane.stop_reason);
    shown.push(entry);
  }

  function pop() {
    const { chips, joins } = shown.pop();
    for (const [host, text] of joins) host.textContent = text;
    for (const element of chips) element.remove();
    while (blocks.children.length > 1 && !blocks.lastChild.firstChild) blocks.lastChild.remove();
  }

  const markLatest = (on) => shown.at(-1)?.chips.forEach((element) => element.classList.toggle("latest", on));

  const draw = onChange(({ done, ghosts }, playing) => {
    tail.remove();
    if (done !== shown.length) {
      const landing = playing && done === shown.length + 1 && !prefersStill();
      markLatest(false);
      while (shown.length > done) pop();
      while (shown.length < done) push(lane.rounds[shown.length]);
      markLatest(true);
      setText(clean, shown.at(-1)?.text ?? "");
      if (landing)
        shown
          .at(-1)
          .chips.at(-1)
          ?.animate({ opacity: [0.2, 1] }, 160);
    }
    setChildren(
      tail,
      shown.at(-1)?.waiting,
      ghosts.map((token) => chip(token, "ghost", visible(token.text))),
    );
    blocks.lastChild.append(tail);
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
    h("li", { title: meaning }, h(`span.token.latest.${state}`, {}, name)),
  );
  return h("ul.legend", { "aria-label": "Token states" }, items);
}
