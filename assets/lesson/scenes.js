// What the lesson says. A scene's idea is on screen from the start, and its outcome once the round has shown it.

import { h } from "../page/dom.js";
import { lengthOf } from "../player/model/metrics.js";
import {
  againstBaseline,
  beliefs,
  carriedOver,
  counted,
  inTurn,
  ms,
  percent,
  quoted,
  standings,
  timeFigure,
} from "./figures.js";
import { isClassic, median, passesOf, plainPass } from "./recordings.js";

/** @import { Found, Rule } from "./recordings.js" */
/** @typedef {(string | Node)[]} Words */
/**
 * @typedef {object} Scene
 * @property {string} id its link is `?lesson=ID`
 * @property {number} step
 * @property {string} short its name among the steps
 * @property {string} title
 * @property {() => Words[]} idea paragraphs that hold for any recording
 * @property {Rule} rule
 * @property {(found: Found) => {lane: string, from: number, to: number}} [rounds] what plays; without it, nothing
 * @property {(found: Found) => Words} outcome
 * @property {(found: Found) => HTMLElement} figure
 */

const PLAIN_ROUNDS = 8;

/** @param {string} word */
const term = (word) => h("dfn", {}, word);
/** @param {string} words */
const strong = (words) => h("strong", {}, words);

/** @param {Found} found */
const thatRound = ({ lane, facts }) => ({ lane: lane.id, from: facts.index, to: facts.index });
/** @param {Found} found */
const rejectedIn = ({ round }) => round.tokens.filter((token) => token.state === "rejected")[0];
/** @param {Found} found */
const targetsOwn = ({ round }) =>
  round.tokens.filter((token) => token.state === "corrected" || token.state === "bonus")[0];
/** @param {Found} found */
const hasTextBefore = ({ facts }) => facts.index >= 2;
/** @param {Found} found */
const isInWords = ({ round }) => round.tokens.every((token) => /^ ?[\p{L}\p{N}.,']+$/u.test(token.text));
/** @param {Found} found */
const isOverlapped = ({ lane }) => Boolean(lane.overlap);
/** @param {Found} found */
function draftsDuringCheck({ round }) {
  const [check] = passesOf(round, "target");
  return passesOf(round, "draft").some(({ start, end }) => end > check.start && start < check.end);
}
/** @param {Found} found A cut-off may drop the last pass's guess, which would need explaining. */
const usesEveryPass = ({ round, facts }) => passesOf(round, "draft").length === facts.drafted;
/** @param {Found} found */
const alone = ({ baseline, facts }) => facts.delivered * plainPass(baseline);

/** @type {Scene[]} */
export const SCENES = [
  {
    id: "1",
    step: 1,
    short: "One at a time",
    title: "One token a pass is slow",
    idea: () => [
      [
        "A language model writes one ",
        term("token"),
        " at a time: a word, or a piece of one. Each token takes a ",
        term("pass"),
        " through the whole model, and the next can’t start until it ends.",
      ],
      [
        "Most of a pass goes on fetching the model’s weights from memory. So a pass that reads several tokens costs little more than a pass that reads one.",
      ],
    ],
    rule: {
      prefer: "prose",
      needs: ({ lane, facts }) => isClassic(lane) && facts.drafted >= 2,
      likes: [({ facts }) => facts.drafted >= 3],
    },
    rounds: ({ baseline }) => ({ lane: baseline.id, from: 0, to: Math.min(PLAIN_ROUNDS, baseline.rounds.length) - 1 }),
    outcome(found) {
      const { one, several, count } = passCosts(found);
      return [
        "Here a token usually costs ",
        strong(ms(one)),
        `. A pass over ${count} tokens costs `,
        strong(`${(several / one).toFixed(1)} times`),
        ` that, not ${count} times. If only we knew the next tokens already.`,
      ];
    },
    figure(found) {
      const { one, several, count } = passCosts(found);
      const lane = found.baseline;
      return timeFigure("What the large model’s passes cost", [
        { label: "1 token", passes: inTurn(1, one, "target"), lane },
        { label: `${count} tokens, one by one`, passes: inTurn(count, one, "target"), lane },
        { label: `${count} tokens in one pass`, passes: inTurn(1, several, "target"), lane },
      ]);
    },
  },
  {
    id: "2",
    step: 2,
    short: "Guess and check",
    title: "Guess, then check",
    idea: () => [
      [
        "So let a small, quick model guess them. It is the ",
        term("draft"),
        ". The large model, whose answer we want, is the ",
        term("target"),
        ".",
      ],
      [
        "In one ",
        term("round"),
        " the draft guesses a few tokens, and the target checks them all in a single pass. That pass also adds the target’s own next token.",
      ],
    ],
    rule: {
      prefer: "prose",
      needs: (found) =>
        isClassic(found.lane) && found.facts.accepted >= 2 && !found.facts.rejected && Boolean(targetsOwn(found)),
      likes: [usesEveryPass, ({ facts }) => facts.accepted >= 3, isInWords, hasTextBefore],
    },
    rounds: thatRound,
    outcome: (found) => [
      `The target accepted all ${found.facts.accepted} guesses and added `,
      quoted(targetsOwn(found).text),
      ": ",
      strong(`${found.facts.delivered} tokens for one pass of the target`),
      `, in ${ms(lengthOf(found.round))}. Alone it would take ${ms(alone(found))}.`,
    ],
    figure: againstBaseline,
  },
  {
    id: "3",
    step: 3,
    short: "The same text",
    title: "A wrong guess can’t change the text",
    idea: () => [
      [
        "A guess is ",
        term("accepted"),
        " only if it is the very token that the target would have written. The first that isn’t is ",
        term("rejected"),
        ", and the guesses after it go too.",
      ],
      [
        "The same pass has already worked out the right token, which takes its place. A poor draft costs time, and never quality.",
      ],
    ],
    rule: {
      prefer: "prose",
      needs: (found) =>
        isClassic(found.lane) &&
        !found.trace.settings.temperature &&
        Boolean(rejectedIn(found)?.draft && targetsOwn(found)),
      likes: [
        ({ facts }) => facts.accepted >= 1,
        usesEveryPass,
        isInWords,
        ({ facts }) => facts.drafted > facts.accepted + 1,
        hasTextBefore,
      ],
    },
    rounds: thatRound,
    outcome(found) {
      const { trace, baseline } = found;
      const same = trace.lanes.filter((lane) => lane !== baseline && lane.summary?.identical).length;
      return [
        "The draft guessed ",
        quoted(rejectedIn(found).text),
        ", the target preferred ",
        quoted(targetsOwn(found).text),
        ", and that stands. In this race ",
        strong(
          `${same} of ${counted(trace.lanes.length - 1, "guessing method")} wrote exactly the ${baseline.token_ids.length} tokens`,
        ),
        " that the target wrote alone.",
      ];
    },
    figure: (found) => beliefs(rejectedIn(found)),
  },
  {
    id: "4",
    step: 4,
    short: "PARD’s masks",
    title: "PARD guesses all at once",
    idea: () => [
      [
        "That draft still guessed one token a pass. ",
        term("PARD"),
        ", for parallel draft, puts blank ",
        term("masks"),
        " after the text, and its draft is trained to fill them all in one pass.",
      ],
      [
        "A mask can’t see the guesses before it, so the later guesses are wrong more often. In return, they are almost free.",
      ],
    ],
    rule: {
      prefer: "code",
      needs: ({ trace, lane, facts }) => lane.view === "slots" && facts.accepted >= 2 && trace.lanes.some(isClassic),
      likes: [({ facts }) => facts.index > 0, ({ facts }) => facts.accepted >= 3, isInWords, hasTextBefore],
    },
    rounds: thatRound,
    outcome(found) {
      const { masked, single } = draftCosts(found);
      const { drafted, accepted } = found.facts;
      return [
        strong(`One draft pass of ${ms(masked)} made ${drafted} guesses`),
        `, and the target accepted ${accepted === drafted ? "them all" : accepted}. One by one they would take ${ms(drafted * single)}.`,
      ];
    },
    figure(found) {
      const { masked, single, classic } = draftCosts(found);
      return timeFigure(`Time to guess ${found.facts.drafted} tokens`, [
        { label: "One by one", passes: inTurn(found.facts.drafted, single, "draft"), lane: classic },
        { label: "With masks", passes: inTurn(1, masked, "draft"), lane: found.lane },
      ]);
    },
  },
  {
    id: "5",
    step: 5,
    short: "CARD’s tree",
    title: "CARD keeps guessing: a hit",
    idea: () => [
      [
        "So far each model waits for the other. In ",
        term("CARD"),
        ", cache-assisted speculative decoding, the draft works on while the target checks. It can’t know the result yet, so it grows a ",
        term("tree"),
        " of likely ways on.",
      ],
      ["If the target’s own token is in the tree, that is a ", term("hit"), ": all that grew below it is kept."],
    ],
    rule: {
      prefer: "overlapped",
      needs: (found) =>
        isOverlapped(found) && found.facts.outcome === "hit" && found.facts.kept > 0 && Boolean(targetsOwn(found)),
      likes: [
        draftsDuringCheck,
        ({ facts }) => facts.accepted >= 1,
        ({ facts }) => facts.kept >= 3,
        ({ facts }) => facts.rejected,
        isInWords,
        hasTextBefore,
      ],
    },
    rounds: thatRound,
    outcome: (found) => [
      `The target accepted ${found.facts.accepted} of ${counted(found.facts.drafted, "guess", "guesses")} and wrote `,
      quoted(targetsOwn(found).text),
      ", which the tree held. ",
      strong(`The next round starts with ${counted(found.facts.kept, "guess", "guesses")} already made.`),
    ],
    figure: carriedOver,
  },
  {
    id: "5-miss",
    step: 5,
    short: "CARD’s tree",
    title: "CARD keeps guessing: a miss",
    idea: () => [
      [
        "The tree can hold only a few of the ways that a text may go. If the target writes a token that no branch foresaw, that is a ",
        term("miss"),
        ".",
      ],
      ["The whole tree is thrown away, and the draft starts again from the target’s token. The text is still right."],
    ],
    rule: {
      prefer: "overlapped",
      needs: (found) =>
        isOverlapped(found) && found.facts.outcome === "miss" && found.facts.rejected && Boolean(targetsOwn(found)),
      likes: [draftsDuringCheck, ({ facts }) => facts.accepted >= 1, isInWords, hasTextBefore],
    },
    rounds: thatRound,
    outcome: (found) => [
      "The best branch went on with ",
      quoted(rejectedIn(found).text),
      ", but the target wrote ",
      quoted(targetsOwn(found).text),
      ", which no branch had there. ",
      strong(`${counted(found.facts.lost, "guess was", "guesses were")} thrown away.`),
    ],
    figure: carriedOver,
  },
  {
    id: "6",
    step: 6,
    short: "When it loses",
    title: "Guessing can lose",
    idea: () => [
      [
        "Guesses aren’t free. Each costs the draft time, and makes the target’s pass a little longer. They pay only if enough are accepted.",
      ],
      ["When the text is hard to foresee, as a story sampled at random is, long runs of guesses are mostly waste."],
    ],
    rule: {
      prefer: "loses",
      needs: (found) =>
        (found.lane.summary?.speedup ?? 1) < 1 && found.facts.rejected && lengthOf(found.round) > alone(found),
      likes: [({ lane }) => isClassic(lane), ({ facts }) => facts.accepted === 1, hasTextBefore],
    },
    rounds: thatRound,
    outcome: ({ lane, facts }) => [
      `The target accepted ${facts.accepted} of ${counted(facts.drafted, "guess", "guesses")}. Over the whole race it accepted ${percent(lane.summary?.acceptance ?? 0)}, and this lane ran at `,
      strong(`${lane.summary?.speedup?.toFixed(2)} times the speed of the target alone`),
      ".",
    ],
    figure: againstBaseline,
  },
  {
    id: "7",
    step: 7,
    short: "Your turn",
    title: "Now race your own prompt",
    idea: () => [
      [
        "Which method wins depends on the text, the models and the machine. Code and arithmetic are easy to guess. Jokes and stories are hard.",
      ],
      ["Every lane will write the same answer. Watch how many tokens each gets from one pass of the target."],
    ],
    rule: { prefer: "code", needs: ({ trace }) => trace.lanes.length > 1 },
    outcome: () => [],
    figure: ({ trace }) => standings(trace.lanes),
  },
];

/**
 * The target's usual pass over one token, and over as many as the found round checked.
 * @param {Found} found
 */
function passCosts({ lane, baseline, round }) {
  const count = passesOf(round, "target")[0].tokens;
  const alike = lane.rounds.flatMap((other) => passesOf(other, "target")).filter((pass) => pass.tokens === count);
  return { one: plainPass(baseline), several: median(alike.map(lengthOf)), count };
}

/**
 * The found round's one draft pass, and the usual pass of a draft that guesses one token.
 * @param {Found} found
 */
function draftCosts({ trace, round }) {
  const [classic] = trace.lanes.filter(isClassic);
  const single = median(classic.rounds.flatMap((other) => passesOf(other, "draft")).map(lengthOf));
  return { masked: lengthOf(passesOf(round, "draft")[0]), single, classic };
}
