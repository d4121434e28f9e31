// Packs the player, Plotly and a trace into standalone.html. app/export.py fills the same template.

import { Refusal } from "./trace.js";

const ENTRIES = ["player.js", "player.css", "standalone.html"];
const IMPORT = /^(?:import .* from|@import) "\.\/(.+)";$/gm;

async function fetchText(url) {
  const response = await fetch(url).catch(() => null);
  if (!response?.ok) throw new Refusal("The page can't be saved: the server did not send the player's files.");
  return response.text();
}

/** The player's own files by name, found by following their imports, and Plotly. */
export async function fetchSources(plotlyUrl) {
  const files = {};
  async function visit(name) {
    if (name in files) return;
    files[name] = "";
    files[name] = await fetchText(new URL(name, import.meta.url));
    await Promise.all([...files[name].matchAll(IMPORT)].map((match) => visit(match[1])));
  }
  const [plotly] = await Promise.all([plotlyUrl ? fetchText(plotlyUrl) : "", ...ENTRIES.map(visit)]);
  return { files, plotly };
}

export function standaloneHtml(sources, trace) {
  const payload = JSON.stringify({ ...sources, recordings: [["Recording", trace]] }).replaceAll("<", "\\u003c");
  return sources.files["standalone.html"].replace("{{payload}}", () => payload);
}
