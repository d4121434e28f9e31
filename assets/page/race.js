// The visitor's race, from Run to its end: joining Gradio's queue, following the feed, and stopping.

import { createFeed } from "./feed.js";
import { remember } from "./memory.js";
import { refresh } from "./status.js";

/** @typedef {{prompt: string, settings: Record<string, unknown>}} Request */
/**
 * @typedef {object} Listeners
 * @property {(isBusy: boolean, words: string) => void} onActivity
 * @property {(message: string) => void} onError
 * @property {(trace: any, request: Request) => void} onBegin
 * @property {(lane: string, round: any, stop: any) => void} onRound
 * @property {() => void} onFinish
 */

/**
 * Gradio can cancel a race only once the server has answered the request to join the queue. So a race stopped
 * while "joining" is "abandoned" until then, and "cancelling" until Gradio has let go of it.
 * @typedef {"idle" | "joining" | "queued" | "started" | "racing" | "abandoned" | "cancelling"} Phase
 */

const SECOND_REPORT_MS = 3000;

/** @type {Phase} */
let phase = "idle";
/** @type {Request} */
let request;
/** @type {Request | null} asked for while the last race was still being cancelled */
let waiting = null;
/** @type {(event: string) => void} */
let trigger;
/** @type {Listeners} */
let listeners;
let settling = 0;
const read = createFeed();

const isStopping = () => phase === "abandoned" || phase === "cancelling";
export const isBusy = () => waiting !== null || (phase !== "idle" && !isStopping());

/**
 * @param {(event: string) => void} triggerEvent fires the toolbar's events, which app/tabs/race.py listens to
 * @param {Element} tracker Gradio tells a visitor's place only to this element, as "queue: 2/5"
 * @param {Listeners} given
 */
export function connectRace(triggerEvent, tracker, given) {
  [trigger, listeners] = [triggerEvent, given];
  const observer = new MutationObserver(() => {
    const [, place, size] = tracker.textContent?.match(/queue: (\d+)\/(\d+)/) ?? [];
    if (!place) return;
    if (phase === "abandoned") cancel();
    else if (phase === "joining" || phase === "queued") enter("queued", `Number ${place} of ${size} in the queue`);
  });
  observer.observe(tracker, { subtree: true, childList: true, characterData: true });
}

/** @param {Request} wanted */
export function run(wanted) {
  if (isBusy()) return;
  if (isStopping()) {
    waiting = wanted;
    return enter(phase, "Joining the queue");
  }
  request = wanted;
  enter("joining", "Joining the queue");
  trigger("submit");
}

/** The inputs of the event that `run` triggers. */
export const inputs = () => [request.prompt, request.settings];

export function stop() {
  if (!isBusy()) return;
  waiting = null;
  if (phase === "racing") listeners.onFinish();
  if (phase === "joining") phase = "abandoned";
  else if (!isStopping()) cancel();
  enter(phase, "Stopped");
}

/** Gradio has cancelled the race, or the server refused it. */
export function onFailure() {
  if (phase === "idle") return;
  if (phase === "abandoned") return end("Stopped");
  if (phase === "cancelling") return settle();
  const message =
    phase === "joining" ? "The server is busy. Try again in a moment." : "The race didn't finish. Run it again.";
  end("");
  listeners.onError(message);
}

/** @param {string} value the feed's latest */
export function onFeed(value) {
  for (const event of read(value)) {
    if (isStopping()) {
      if (event.run && phase === "abandoned") cancel();
      else if (event.error || event.end) settle();
    } else if (event.run) {
      if (phase === "joining" || phase === "queued") enter("started", "Starting");
    } else if (phase === "started" || phase === "racing") {
      receive(event);
    }
  }
}

/** @param {Record<string, any>} event */
function receive(event) {
  if (event.status) {
    if (event.status.startsWith("Waiting")) refresh();
    enter(phase, event.status);
  } else if (event.begin) {
    listeners.onBegin(event.begin, request);
    enter("racing", "Racing");
  } else if (event.round) {
    listeners.onRound(event.lane, event.round, event.stop);
  } else if (event.error || event.end) {
    end("");
    listeners.onError(event.error ?? "");
  }
}

function cancel() {
  phase = "cancelling";
  trigger("stop");
}

/**
 * Gradio reports a cancelled race as failed twice, and a race that ended meanwhile perhaps not at all.
 * The next race waits for the second report, so as not to take it for its own.
 */
function settle() {
  if (settling) end("Stopped");
  else settling = setTimeout(end, SECOND_REPORT_MS, "Stopped");
}

/** @param {string} words */
function end(words) {
  clearTimeout(settling);
  settling = 0;
  if (phase === "racing") listeners.onFinish();
  const next = waiting;
  waiting = null;
  enter("idle", words);
  refresh();
  if (next) run(next);
}

/**
 * @param {Phase} next
 * @param {string} words
 */
function enter(next, words) {
  phase = next;
  remember("racing", isBusy());
  listeners.onActivity(isBusy(), words);
}
