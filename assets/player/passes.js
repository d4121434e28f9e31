// A round's forward passes, as bars that fill while they run.

import { h, setShare } from "./dom.js";
import { count, duration } from "./format.js";
import { lengthOf, sum } from "./metrics.js";

/** One segment for each pass. `draw(time)` fills them. */
export function passBar(model, spans, caption) {
  const segments = spans.map(() => h("i"));
  const seconds = sum(spans.map(lengthOf));
  const took = `${count(spans.length, `${model} pass`, `${model} passes`)} · ${duration(seconds)}`;
  return {
    seconds,
    element: h(
      `.pass.${model}`,
      {},
      segments,
      h("span", {}, spans.length ? [took, caption].filter(Boolean).join(" · ") : `no ${model} pass`),
    ),
    draw: (time) =>
      spans.forEach((span, at) => setShare(segments[at], time >= span.end ? 1 : (time - span.start) / lengthOf(span))),
  };
}
