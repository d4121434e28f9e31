// How far the Compare tab's run has come.

import { h, notice } from "./dom.js";
import { refresh } from "./status.js";

const banner = notice();
const bar = h("progress", { hidden: true, "aria-label": "Races finished" });
const text = h("p", { role: "status" });
let props, trigger;
let busy = false;

export function mount({ element, watch, ...gradio }) {
  ({ props, trigger } = gradio);
  text.textContent = "Races every prompt with the Race tab's settings. With no file, the bundled prompts run.";
  element.append(banner.element, bar, text);
  watch("value", () => busy && props.value && receive(JSON.parse(props.value)));
}

/** Called with a comparison's inputs as it joins the queue. */
export function join(...inputs) {
  busy = true;
  props.value = ""; // or the same error twice would be no change
  banner.show("");
  text.textContent = "Waiting for your turn";
  trigger("play");
  return inputs;
}

export const stop = () => end("Stopped. The finished races are kept: Compare goes on from there.");

function receive({ status, error, done, total, resumed, folder }) {
  bar.hidden = !total;
  if (total) Object.assign(bar, { max: total, value: done });
  const count = `${done} of ${total} races${resumed ? `, ${resumed} of them from an earlier run` : ""}`;
  if (error) banner.show(error);
  if (error || folder) end(error ? "" : `Finished ${count}. The traces stay in ${folder}`);
  else text.textContent = status ?? count;
}

function end(message) {
  busy = false;
  text.textContent = message;
  trigger("end");
  refresh();
}
