// Feeds the player: recordings, and the visitor's own race as it arrives.

import { createPlayer } from "../player/player.js";
import { h, notice } from "./dom.js";
import { createFeed } from "./feed.js";
import { onStatus, refresh } from "./status.js";

export const activity = h("p", { class: "activity", role: "status" });
export const banner = notice();

let player, trigger, announce;
const mounted = new Promise((resolve) => (announce = resolve));
let phase = "idle"; // then "queued", "started", and "racing" once the player has the new trace
let opening = 0; // counts what was asked of the player, so that a slow download can't replace a later choice

export function mount({ element, props, watch, ...gradio }) {
  const host = h("div", { id: "player" });
  element.append(banner.element, host);
  player = createPlayer(host, { plotlyUrl: new URL(props.plotly, document.baseURI).href });
  trigger = gradio.trigger;
  const read = createFeed();
  watch("value", () => read(props.value).forEach(receive));
  onStatus((status) => status.state === "failed" && banner.show(`${status.text} Run tries again.`));
  play(props.first, "Recording");
  announce();
}

/** Play a stored trace, in place of any race. */
export async function play(url, label) {
  stop();
  const turn = ++opening;
  try {
    const response = await fetch(url);
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const text = await response.text();
    if (turn === opening) player.open(text, { label });
  } catch (error) {
    banner.show(`Can't open that race: ${error.message}.`);
  }
}

export const isBusy = () => phase !== "idle";

/** Called with a race's inputs as it joins the queue. */
export async function join(...inputs) {
  await mounted;
  if (!isBusy()) {
    banner.show("");
    enter("queued", "Joining the queue");
    trigger("play");
  }
  return inputs;
}

/** Gradio tells a visitor's place only to its status tracker, as "queue: 2/5". */
export function followQueue(tracker) {
  const observer = new MutationObserver(() => {
    const [, place, size] = tracker.textContent.match(/queue: (\d+)\/(\d+)/) ?? [];
    if (phase === "queued" && place) enter(phase, `Number ${place} of ${size} in the queue`);
  });
  observer.observe(tracker, { subtree: true, childList: true, characterData: true });
}

export function stop() {
  if (isBusy()) end("Stopped");
}

/** Gradio refused the race or lost the server, and has said why in a toast. */
export function fail() {
  if (isBusy()) end("The race didn't finish");
}

function receive(event) {
  if (event.run && phase === "queued") enter("started", "Starting");
  if (phase === "idle" || phase === "queued") return; // left over from a race that was stopped
  if (event.status) {
    if (event.status.startsWith("Waiting")) refresh();
    enter(phase, event.status);
  } else if (event.begin) {
    opening++;
    player.begin(event.begin);
    enter("racing", "Racing");
  } else if (event.round) {
    player.append(event.lane, event.round, event.stop);
  } else if (event.error || event.end) {
    end("");
    banner.show(event.error ?? "");
  }
}

function end(message) {
  if (phase === "racing") player.finish();
  enter("idle", message);
  trigger("end");
  refresh();
}

function enter(next, message) {
  phase = next;
  if (activity.textContent !== message) activity.textContent = message;
}
