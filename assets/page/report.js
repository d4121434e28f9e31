// The Compare tab's report: this browser's last comparison, or else the example. ../report/view.js lays it out.

import { loadPlotly } from "../player/panels/plots.js";
import { createPlayer } from "../player/player.js";
import { drawChart } from "../report/charts.js";
import { showReport } from "../report/view.js";
import { button, h } from "./dom.js";

/** @typedef {{name: string, url: string}} Saved A comparison's folder, and the address of its report.json. */

const LAST = "draftrace-comparison";
const DOWNLOADS = { "Download report": "report.html", "Download CSV": "results.csv", "Download traces": "traces.zip" };

const [title, body] = [h("p", { role: "status" }), h("div")];
const buttons = Object.entries(DOWNLOADS).map(([label, file]) => button(label, () => download(file), { hidden: true }));
/** @type {{example: string, plotly: string}} */
let urls;
/** @type {any} */
let server;
/** @type {Saved | null} */
let shown = null;
let takeDown = () => {};
let latest = 0;

/** @param {import("./types.js").Widget<typeof urls>} widget */
export function mount({ element, props, ...gradio }) {
  [urls, server] = [props, gradio.server];
  element.append(h("div", { class: "report-head" }, title, buttons), body);
  // Nothing is fetched until the tab opens.
  const opening = new ResizeObserver(() => {
    if (!element.clientWidth) return;
    opening.disconnect();
    if (!latest) reopen();
  });
  opening.observe(element);
}

/**
 * Note which comparison to show after a stop or a reload.
 * @param {string} name
 */
export function remember(name) {
  localStorage.setItem(LAST, name);
}

/** Show every finished race of the last comparison. */
export async function reopen() {
  const [mine, name] = [++latest, localStorage.getItem(LAST)];
  const saved = name && (await server.open_report(name).catch(() => null));
  if (mine === latest) await show(saved?.url ? saved : null);
}

/** @param {Saved | null} saved null for the example */
export async function show(saved) {
  const mine = ++latest;
  const report = await fetchText(saved?.url ?? urls.example).then(JSON.parse, () => null);
  if (mine !== latest || !report) return;
  shown = saved;
  title.textContent = saved ? "Your comparison" : "An example, from a real run. Compare puts yours in its place.";
  for (const one of buttons) one.hidden = !saved;
  takeDown();
  takeDown = showReport(body, report, {
    drawChart: (element, figure, palette) => drawChart(element, figure, palette, () => loadPlotly(urls.plotly)),
    createPlayer: (element, options) => createPlayer(element, { plotlyUrl: urls.plotly, ...options }),
    fetchRace: saved ? (file) => fetchText(saved.url.replace(/[^/]*$/, file)) : undefined,
  });
}

/** @param {string} url */
async function fetchText(url) {
  const response = await fetch(url, { cache: "no-store" });
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

/** @param {string} file */
async function download(file) {
  const href = await server.export_report({ name: shown?.name, file }).catch(() => null);
  if (typeof href === "string") h("a", { href, download: file }).click();
  else title.textContent = `${file} can't be made: the comparison's folder is gone, or can't be written.`;
}
