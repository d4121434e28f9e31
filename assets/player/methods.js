// What the player says about each method and each state of a token.

export const METHODS = {
  pard: {
    name: "PARD",
    idea: "one draft pass proposes every token",
    dash: "solid",
    paper: { title: "An et al., PARD", arxiv: "2504.18583" },
    how:
      "The draft is trained to read mask tokens. It reads the text so far and K − 1 masks, and that single pass " +
      "proposes K tokens, which one target pass checks. Drafting gets almost K times cheaper, but a slot can't " +
      "see the guesses before it, so later slots are right less often.",
  },
  card: {
    name: "CARD",
    idea: "the draft grows a tree; the target queries it",
    dash: "9px,3px",
    paper: { title: "Zhou et al., CARD", arxiv: "2508.04462" },
    how:
      "The draft grows a tree of candidates, one layer per pass. The target checks the heaviest path while the " +
      "draft keeps growing. If the target's own token is in the tree, a hit, the subtree below it is the next " +
      "query at no cost. On a miss the tree starts again. With a second device, drafting hides behind checking.",
  },
  speculative: {
    name: "Speculative",
    idea: "a pass per guess",
    dash: "2px,3px",
    paper: {
      title: "Leviathan et al., Fast Inference from Transformers via Speculative Decoding",
      arxiv: "2211.17192",
    },
    how:
      "A small draft guesses K tokens, one pass each, and the target checks them all in one pass. Guesses are " +
      "accepted while they equal the target's own picks; then the target adds a token of its own. It uses " +
      "CARD's draft, so it shows what each paper adds.",
  },
  baseline: {
    name: "Baseline",
    idea: "no draft",
    dash: "solid",
    how:
      "One target pass gives one token. Most of a pass goes into reading the weights, so checking several tokens " +
      "costs little more than producing one. The other lanes spend that slack, and the target still picks " +
      "every token of their text.",
  },
};

export const STATES = {
  ghost: { name: "drafted", meaning: "Proposed by the draft, not yet checked." },
  accepted: { name: "accepted", meaning: "The target picked the same token." },
  rejected: { name: "rejected", meaning: "The target picked another token." },
  discarded: {
    name: "discarded",
    meaning: "Drafted after a rejection or the end, so never used. It shrinks to a dot.",
  },
  corrected: { name: "corrected", meaning: "The target's token, in place of the rejected one." },
  bonus: { name: "bonus", meaning: "The target's own token, with no draft rejected." },
};

export const nameOf = (lane) => METHODS[lane.method].name;

export const isMain = (lane) => lane.method === "pard" || lane.method === "card";

/** A trace's lanes in the order that the player shows them. */
export const lanesOf = (trace) =>
  Object.keys(METHODS).flatMap((method) => trace.lanes.filter((lane) => lane.method === method));

/** Where a lane's models ran, and whether at the same time. */
export function placement({ method, devices: { target = "?", draft }, overlap }) {
  if (overlap === "dedicated") return `overlapped · target on ${target}, draft on dedicated ${draft}`;
  const where = !draft || draft === target ? target : `${target}, draft on ${draft}`;
  if (overlap === "shared") return `overlapped · shared ${where}`;
  return method === "card" ? `taking turns · ${where}` : where;
}
