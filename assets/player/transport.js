// Play, pause, step, scrub and speed, by pointer and by keyboard.

import { h, onChange, setShare, setText, svg } from "./dom.js";
import { nextStop } from "./moment.js";
import { SPEEDS } from "./playhead.js";

const ICONS = {
  Play: "M5 2.5v11l9-5.5z",
  Pause: "M4 3h3v10H4zM9 3h3v10H9z",
  Replay: "M8 3V.5L4 4l4 3.5V5a3.5 3.5 0 1 1-3.5 3.5h-2A5.5 5.5 0 1 0 8 3z",
  "Previous round": "M3 3h2v10H3zM13 3v10L5.5 8z",
  "Next round": "M11 3h2v10h-2zM3 3v10l7.5-5z",
};

const icon = (name) => svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: ICONS[name] }));
const speedName = (speed) => (speed < 1 ? `1/${Math.round(1 / speed)}×` : `${speed}×`);

function paceOf({ live, speed }) {
  if (live) return "Live";
  if (speed === 1) return "Replay in real time";
  return speed < 1 ? `Slow motion, ${Math.round(1 / speed)}× slower` : `Replay, ${speed}× faster`;
}

export function createTransport(playhead, currentTrace) {
  const toggle = () => (playhead.playing ? playhead.pause() : playhead.play());
  const step = (direction, byPass) => playhead.seek(nextStop(currentTrace(), playhead.time, direction, byPass));
  const setSpeed = (index) => {
    playhead.speed = SPEEDS[index] ?? playhead.speed;
    playhead.wake();
  };
  const stepper = (name, direction, key) =>
    h(
      "button.round-button",
      {
        type: "button",
        "aria-label": name,
        title: `${name} (${key})`,
        onclick: (event) => step(direction, event.shiftKey),
      },
      icon(name),
    );

  const play = h("button.round-button.play", { type: "button", onclick: toggle });
  const scrubber = h("input.scrubber", { type: "range", min: 0, step: "any", "aria-label": "Lane time" });
  const options = SPEEDS.map((speed) => h("option", {}, speedName(speed)));
  const speed = h("select.speed", { "aria-label": "Speed", onchange: () => setSpeed(speed.selectedIndex) }, options);
  const [clock, pace] = [h("span.clock"), h("span.pace")];
  scrubber.addEventListener("input", () => {
    const time = scrubber.valueAsNumber; // the browser rounds it, so the far end can fall just short
    playhead.seek(time > playhead.end * (1 - 1e-9) ? playhead.end : time);
  });

  const showAction = onChange((name) => {
    play.replaceChildren(icon(name));
    play.setAttribute("aria-label", name);
    play.title = `${name} (space)`;
  });

  const keys = {
    " ": toggle,
    k: toggle,
    ArrowLeft: (event) => step(-1, event.shiftKey),
    ArrowRight: (event) => step(1, event.shiftKey),
    Home: () => playhead.seek(0),
    End: () => playhead.seek(playhead.end),
    "+": () => setSpeed(SPEEDS.indexOf(playhead.speed) - 1),
    "-": () => setSpeed(SPEEDS.indexOf(playhead.speed) + 1),
  };

  return {
    element: h(
      ".transport",
      { role: "group", "aria-label": "Playback" },
      stepper("Previous round", -1, "←"),
      play,
      stepper("Next round", 1, "→"),
      scrubber,
      clock,
      pace,
      speed,
    ),

    onKey(event) {
      const { key, target } = event;
      const taken =
        target !== scrubber &&
        target.matches(key === " " ? "input, select, button, summary" : "input:not([type=checkbox]), select");
      if (taken || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || !keys[key]) return;
      event.preventDefault();
      keys[key](event);
    },

    draw() {
      const { time, end, playing, growing, live } = playhead;
      const action = playing ? "Pause" : time >= end && end > 0 && !growing ? "Replay" : "Play";
      const digits = end < 1 ? 3 : 2;
      showAction(action, action);
      scrubber.max = end;
      scrubber.value = time;
      scrubber.setAttribute("aria-valuetext", `${time.toFixed(digits)} seconds`);
      setShare(scrubber, time / end);
      setText(clock, `${time.toFixed(digits)} / ${end.toFixed(digits)} s`);
      setText(pace, paceOf(playhead));
      const index = SPEEDS.indexOf(playhead.speed);
      if (speed.selectedIndex !== index) speed.selectedIndex = index;
      speed.disabled = live;
    },
  };
}
