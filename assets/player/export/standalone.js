// Packs the player, Plotly and a trace into standalone.html. decoding/trace/standalone.py fills the same template.

/** @import { Trace } from "../model/records.js" */
import { FILES } from "../model/generated.js";
import { Refusal } from "../model/trace.js";

/** @typedef {{files: Record<string, string>, plotly: string}} Sources The player's own files by name, and Plotly. */

/** @param {string | URL} url */
async function fetchText(url) {
  const response = await fetch(url).catch(() => null);
  if (!response?.ok) throw new Refusal("It can't be saved: the server did not send the player's files.");
  return response.text();
}

/** @type {(plotlyUrl?: string) => Promise<Sources>} */
export async function fetchSources(plotlyUrl) {
  const texts = await Promise.all(FILES.map((name) => fetchText(new URL(`../${name}`, import.meta.url))));
  const files = Object.fromEntries(FILES.map((name, at) => [name, texts[at]]));
  return { files, plotly: plotlyUrl ? await fetchText(plotlyUrl) : "" };
}

/** @param {unknown} value With no "<" in it, no text can close the script element that holds it. */
const scriptData = (value) => JSON.stringify(value).replaceAll("<", "\\u003c");

/** @type {(sources: Sources, trace: Trace) => string} */
export function standaloneHtml(sources, trace) {
  const [head, middle, tail] = sources.files["export/standalone.html"].split("{{}}");
  const scripts =
    `<script id="player-sources" type="application/json">${scriptData(sources)}</script>` +
    `<script>${sources.files["export/loader.js"]}</script>`;
  return head + scripts + middle + scriptData({ mode: "full", recordings: [["Recording", trace]] }) + tail;
}
