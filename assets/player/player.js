// The player: a picture of (trace, playhead). docs/page.md describes it.

import { provenance } from "./about.js";
import { h, prefersStill, setChildren, setText } from "./dom.js";
import { createFiles } from "./files.js";
import { raceSeconds, secondsOf } from "./metrics.js";
import { typicalRound } from "./moment.js";
import { Playhead, readableSpeed } from "./playhead.js";
import { loadPlotly } from "./plots.js";
import { fetchSources } from "./standalone.js";
import { createLegend } from "./tokens.js";
import { createTooltip } from "./tooltip.js";
import { Refusal, addRound, isRunning, readTrace, summariseLanes } from "./trace.js";
import { createTransport } from "./transport.js";
import { createView } from "./view.js";

const REFRESH_GAP = 300; // ms between redrawings of a live race's plots and figures, at least
const REFRESH_SHARE = 0.15; // of the browser's time, at most

/** `sources` are the player's files and Plotly, where there is no server to fetch them from. */
export function createPlayer(element, { plotlyUrl, sources } = {}) {
  let [trace, view, stale, refreshAt, timer] = [null, null, false, 0, null];
  const plotly = loadPlotly(plotlyUrl);
  const playhead = new Playhead(draw);
  const transport = createTransport(playhead, () => trace);
  const files = createFiles({
    currentTrace: () => trace,
    sources: () => sources ?? fetchSources(plotlyUrl),
    open,
    complain,
  });

  const root = h(".draftrace.vacant", { tabindex: -1 });
  const tooltip = createTooltip(root);
  const [source, origin, prompt] = [h("span.source-label"), h("span.origin"), h("span.prompt-text")];
  const [message, verdict, body] = [h("p.refusal", { role: "alert" }), h(".verdict-place"), h(".views")];
  const clean = h("input", {
    type: "checkbox",
    role: "switch",
    onchange: () => root.classList.toggle("clean", clean.checked),
  });
  root.addEventListener("keydown", (event) => trace && transport.onKey(event));
  root.append(
    h(".source", {}, source, origin, files),
    message,
    verdict,
    transport.element,
    h(
      ".reading",
      {},
      h("p.prompt-line", {}, h("span.note", {}, "Prompt"), prompt),
      createLegend(),
      h("label.switch", {}, clean, "Clean text"),
    ),
    body,
    tooltip.element,
  );
  element.replaceChildren(root);

  function complain(error) {
    if (!(error instanceof Refusal)) throw error;
    setText(message, error.message);
    message.scrollIntoView({ block: "nearest" });
    return false;
  }

  function refresh() {
    const began = performance.now();
    summariseLanes(trace);
    view.refresh();
    stale = false;
    refreshAt = performance.now() + Math.max(REFRESH_GAP, (performance.now() - began) / REFRESH_SHARE);
  }

  function draw() {
    if (!view) return;
    if (stale && performance.now() >= refreshAt) refresh();
    clearTimeout(timer);
    if (stale) timer = setTimeout(() => playhead.wake(), refreshAt - performance.now());
    view.draw(playhead.time, playhead.playing);
    transport.draw();
    tooltip.draw();
    root.dataset.state = playhead.live ? "live" : playhead.playing ? "playing" : "paused";
  }

  function show(input, { label, name, live }) {
    try {
      trace = readTrace(input, name);
    } catch (error) {
      return complain(error);
    }
    for (const lane of trace.lanes) {
      if (live) Object.assign(lane, { rounds: [], token_ids: [], text: "", stop_reason: null });
      else lane.stop_reason ??= "cancelled";
    }
    view?.dispose();
    view = createView(summariseLanes(trace), plotly);
    setChildren(verdict, view.verdict);
    setChildren(body, view.body);
    setText(message, "");
    setText(source, label);
    origin.textContent = origin.title = provenance(trace);
    prompt.textContent = prompt.title = trace.prompt.slice(0, 500);
    root.classList.remove("vacant");
    playhead.reset({ end: raceSeconds(trace), speed: readableSpeed(typicalRound(trace)), live });
    if (live || !prefersStill()) playhead.play();
    else playhead.time = playhead.end;
    refresh();
    draw();
    return true;
  }

  function open(input, { label = "Recording", name = "The trace" } = {}) {
    return show(input, { label, name, live: false });
  }

  /** The playhead may go as far as every running lane has got. */
  function advance() {
    const running = trace.lanes.filter((lane) => lane.stop_reason === null);
    stale = true;
    if (!running.length) {
      refreshAt = 0;
      playhead.speed = readableSpeed(typicalRound(trace));
      setText(source, "Your race");
    }
    playhead.extend(running.length ? Math.min(...running.map(secondsOf)) : raceSeconds(trace), running.length > 0);
  }

  return {
    open,

    begin: (input) => show(input, { label: "Live race", name: "The race", live: true }),

    /** Ignored if that lane isn't running, as when the reader has opened another trace meanwhile. */
    append(method, round, stopReason) {
      const lane = trace?.lanes.find((each) => each.method === method && each.stop_reason === null);
      if (!lane) return;
      addRound(lane, round, stopReason);
      advance();
    },

    finish() {
      if (!trace || !isRunning(trace)) return;
      for (const lane of trace.lanes) lane.stop_reason ??= "cancelled";
      advance();
    },

    seek: (seconds) => playhead.seek(seconds),
  };
}
