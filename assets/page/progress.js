// How far the Compare tab's run has come. app/tabs/comparison.py sends the messages.

import { h, notice } from "./dom.js";
import { remember, reopen, show } from "./report.js";
import { refresh } from "./status.js";

/**
 * @typedef {object} Message
 * @property {string} [status] what is happening before the first race
 * @property {string} [error]
 * @property {number} [done]
 * @property {number} [total]
 * @property {string} [opening] what the run resumes, or why it doesn't
 * @property {string} [name] its folder's
 * @property {string} [url] of its report
 * @property {number} [reported] the races in that report
 * @property {string} [kept] once it has finished, where its traces stay
 */

const banner = notice();
const bar = h("progress", { hidden: true, "aria-label": "Races finished" });
const [text, opening] = [h("p", { role: "status" }), h("p", { class: "opening" })];
/** @type {{value: string}} */
let props;
/** @type {(event: string) => void} */
let trigger;
let busy = false;
let reported = 0;

/** @param {import("./types.js").Widget<typeof props>} widget */
export function mount({ element, watch, ...gradio }) {
  ({ props, trigger } = gradio);
  text.textContent =
    "Races every prompt in the Race tab's lanes, with its settings. With no file, the bundled prompts run.";
  element.append(banner.element, bar, text, opening);
  watch("value", () => busy && props.value && receive(JSON.parse(props.value)));
}

/**
 * Called with a comparison's inputs as it joins the queue.
 * @param {unknown[]} inputs
 */
export function join(...inputs) {
  [busy, reported] = [true, 0];
  props.value = ""; // or the same error twice would be no change
  banner.show("");
  text.textContent = "Waiting for your turn";
  opening.textContent = "";
  trigger("play");
  return inputs;
}

export function stop() {
  if (!busy) return;
  end("Stopped. The finished races are in the report, and Compare goes on from there.");
  reopen();
}

/** @param {Message} message */
function receive({ status, error, done = 0, total, name, url = "", kept, ...message }) {
  bar.hidden = !total || Boolean(kept);
  if (total) Object.assign(bar, { max: total, value: done });
  if (message.opening !== undefined) opening.textContent = message.opening;
  if (name && done) remember(name);
  if (name && message.reported && (kept || message.reported !== reported)) {
    reported = message.reported;
    show({ name, url });
  }
  if (error) {
    banner.show(error);
    end("");
    if (reported) reopen();
  } else if (kept) end(`Finished ${done} of ${total} races. The traces stay in ${kept}`);
  else text.textContent = status ?? `${done} of ${total} races`;
}

/** @param {string} message */
function end(message) {
  busy = false;
  text.textContent = message;
  trigger("end");
  refresh();
}
