// Above the lanes: what the race is while it runs, and at the finish who won and why.

/** @import { Trace } from "../model/records.js" */
/** @import { Part } from "./board.js" */
import { h, onChange, setChildren } from "../dom.js";
import { sameness, verdictWords } from "../model/verdict.js";

const INTRODUCTION = [
  "Which way of guessing ahead is fastest?",
  "Every lane writes with the same large model, which keeps only the guesses that it would have picked itself.",
];

/** @type {(trace: Trace, skip: () => void) => Part} */
export function createVerdict(trace, skip) {
  const [sentence, aside] = [h("p.sentence", { role: "status" }), h(".verdict-aside")];
  const warnings = h("ul.warnings");

  const draw = onChange((/** @type {boolean} */ finished, /** @type {boolean} */ live) => {
    const [lead, detail] = finished ? verdictWords(trace) : INTRODUCTION;
    const same = finished ? sameness(trace) : null;
    const skipper = !live && h("button.action", { type: "button", onclick: skip }, "Skip to the finish");
    setChildren(sentence, h("b", {}, lead), " ", h("span.detail", {}, detail));
    setChildren(aside, same ? same.text && h(`span.identity.${same.kind}`, {}, same.text) : skipper);
    setChildren(
      warnings,
      same?.differences.map((text) => h("li", {}, text)),
    );
  });

  return {
    element: h(".verdict", {}, sentence, aside, warnings),
    draw: ({ finished, live }) => draw(`${finished},${live}`, finished, live),
  };
}
