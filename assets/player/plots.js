// The Plotly plots. Each is drawn when its data changes; playback only moves a veil over the time still to come.
// No text from a trace reaches Plotly, whose labels take markup. The stylesheet colours the lines.

import { h, panel, setShare, setText, svg } from "./dom.js";
import { METHODS, lanesOf, nameOf } from "./methods.js";
import { isDelivered, raceSeconds } from "./metrics.js";

const MARGIN = { l: 38, r: 10, t: 6, b: 22 };
const CLEAR = "rgba(0,0,0,0)";

const PLOTS = {
  throughput: {
    title: "Throughput",
    note: "tokens/s so far, by lane time",
    unit: "tokens/s",
    digits: 1,
    shape: "linear",
    value: (tokens, time) => tokens / time,
  },
  tokens: {
    title: "Tokens against time",
    note: "Each step is a round. A lane's clock runs only while it holds the hardware.",
    unit: "tokens",
    digits: 0,
    shape: "hv",
    value: (tokens) => tokens,
  },
};

/** Resolves to Plotly, or to null if it can't be had. It starts after the first paint. */
export async function loadPlotly(url) {
  await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  if (!window.Plotly && url) {
    await new Promise((resolve) => document.head.append(h("script", { src: url, onload: resolve, onerror: resolve })));
  }
  return window.Plotly ?? null;
}

function curve(lane, { value, shape, unit, digits }) {
  const [x, y] = shape === "hv" ? [[0], [0]] : [[], []];
  let tokens = 0;
  for (const round of lane.rounds) {
    tokens += round.tokens.filter(isDelivered).length;
    x.push(round.end);
    y.push(value(tokens, round.end));
  }
  return {
    x,
    y,
    uid: lane.method,
    name: nameOf(lane),
    type: "scatter",
    mode: x.length > 1 ? "lines" : "markers",
    line: { shape, width: 2, dash: METHODS[lane.method].dash },
    hovertemplate: `${nameOf(lane)}: %{y:.${digits}f} ${unit} at %{x:.3f} s<extra></extra>`,
  };
}

function key(lane) {
  const line = svg("path", { d: "M0 4h21", "stroke-dasharray": METHODS[lane.method].dash.replace("solid", "none") });
  return h(
    "li",
    { "data-method": lane.method },
    svg("svg", { viewBox: "0 0 21 8", "aria-hidden": "true" }, line),
    nameOf(lane),
  );
}

export function createPlot(name, trace, plotly) {
  const plot = PLOTS[name];
  const canvas = h(".plot-canvas", {
    role: "img",
    "aria-label": `${plot.title}, for each lane. The results table has the figures.`,
  });
  const [veil, status] = [h(".veil"), h("p.note.plot-status", {}, "Loading the plot…")];
  const area = h(".plot-area", {}, veil);
  area.style.inset = `${MARGIN.t}px ${MARGIN.r}px ${MARGIN.b}px ${MARGIN.l}px`;
  const frame = h(".plot", {}, canvas, area, status);
  const range = () => 1.02 * raceSeconds(trace) || 1;
  let [library, plotted, time, disposed] = [null, range(), 0, false];

  function draw(now) {
    time = now;
    setShare(veil, time / plotted);
    veil.hidden = time >= raceSeconds(trace);
  }

  function refresh() {
    const { clientWidth: width, clientHeight: height } = frame;
    if (!library || !width) return;
    plotted = range();
    const axis = { fixedrange: true, zeroline: false, automargin: false };
    const layout = {
      width,
      height,
      margin: { ...MARGIN, pad: 3 },
      showlegend: false,
      dragmode: false,
      paper_bgcolor: CLEAR,
      plot_bgcolor: CLEAR,
      font: { family: "Inter, system-ui, sans-serif", size: 11 },
      hoverlabel: { bgcolor: "#1b2030", bordercolor: CLEAR, font: { color: "#fff" } },
      xaxis: { ...axis, range: [0, plotted], ticksuffix: " s", showgrid: false },
      yaxis: { ...axis, rangemode: "tozero", nticks: 6 },
    };
    library.react(
      canvas,
      lanesOf(trace).map((lane) => curve(lane, plot)),
      layout,
      { displayModeBar: false },
    );
    draw(time);
  }

  const resizes = new ResizeObserver(refresh);
  plotly.then((loaded) => {
    if (disposed) return;
    library = loaded;
    setText(status, loaded ? "" : "Plotly could not be loaded, so this plot is missing.");
    resizes.observe(frame);
  });

  return {
    element: panel(`plot-card.${name}-plot`, plot.title, plot.note, frame, h("ul.keys", {}, lanesOf(trace).map(key))),
    draw,
    refresh,
    dispose() {
      disposed = true;
      resizes.disconnect();
      library?.purge(canvas);
    },
  };
}
