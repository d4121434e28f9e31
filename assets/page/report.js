// The Compare tab's results: app/comparison.py describes them.

import { drawCharts } from "./charts.js";
import { h } from "./dom.js";
import { replay } from "./toolbar.js";

const figure = (value, format) => (value == null ? "–" : format(value));
const fixed = (value) => value.toFixed(2);
const times = (value) => `${fixed(value)}×`;
const percent = (value) => `${Math.round(100 * value)}%`;

const COLUMNS = {
  "Tokens/s": (row) => row.tokens_per_second.toFixed(1),
  "Speed-up": (row) => figure(row.speedup, times),
  "Least · median · greatest": (row) => figure(row.spread, (spread) => spread.map(fixed).join(" · ")),
  "Tokens per target pass": (row) => fixed(row.tokens_per_pass),
  Acceptance: (row) => figure(row.acceptance, percent),
  "Hit rate": (row) => figure(row.hit_rate, percent),
  "Identical output": (row) => figure(row.identical, (count) => `${count} of ${row.races}`),
};

export function mount({ element, props, server, watch }) {
  const [summary, charts, races] = ["summary", "charts", "races"].map((name) => h("div", { class: `panel-card ${name}` }));
  const body = h("div", { hidden: true }, charts, summary, races);
  element.append(body);
  watch("value", () => {
    body.hidden = !props.value;
    if (!props.value) return;
    const report = JSON.parse(props.value);
    summary.replaceChildren(heading(report, server), resultsTable(report.results, props.names));
    races.replaceChildren(h("h2", {}, "Each race"), racesTable(report.runs, props.names));
    drawCharts(charts, report.charts, props.plotly);
  });
}

function heading({ runs, peak_memory_bytes: peak, csv, folder }, server) {
  const button = (label, onclick) => h("button", { type: "button", class: "page-button", onclick }, label);
  const download = (href, name) => href && h("a", { href, download: name }).click();
  const saveCsv = () => download(URL.createObjectURL(new Blob([csv], { type: "text/csv" })), "results.csv");
  return h(
    "header",
    {},
    h("h2", {}, "By method and category"),
    h("p", {}, `${runs.length} ${runs.length === 1 ? "race" : "races"}, peak memory ${(peak / 1e9).toFixed(1)} GB`),
    button("Download CSV", saveCsv),
    button("Download traces", async () => download(await server.pack_traces(folder), "traces.zip")),
  );
}

function table(label, columns, bodies) {
  const head = h("thead", {}, h("tr", {}, columns.map((name) => h("th", { scope: "col" }, name))));
  return h("div", { class: "scroller", role: "region", "aria-label": label, tabindex: 0 }, h("table", {}, head, bodies));
}

function resultsTable(results, names) {
  const bodies = [...new Set(results.map((row) => row.category))].map((category) => {
    const rows = results.filter((row) => row.category === category);
    const title = h("th", { scope: "rowgroup", rowspan: rows.length }, category ?? "All prompts");
    const cells = (row) => Object.values(COLUMNS).map((cell) => h("td", {}, cell(row)));
    const method = (row) => h("th", { scope: "row", "data-method": row.method }, names[row.method]);
    return h("tbody", {}, rows.map((row, index) => h("tr", {}, index === 0 && title, method(row), cells(row))));
  });
  return table("Results", ["Prompts", "Method", ...Object.keys(COLUMNS)], bodies);
}

function racesTable(runs, names) {
  const methods = Object.keys(runs[0].lanes);
  const speed = (method, { speedup, tokens_per_second: rate, identical }) =>
    (method === "baseline" || speedup == null ? `${rate.toFixed(1)} tokens/s` : times(speedup)) +
    (identical === false ? ", differs" : "");
  const rows = runs.map((run) => {
    const open = () => {
      document.getElementById("race-tab-button").click();
      replay(run.url, `Prompt ${run.number}, repeat ${run.repeat}`);
    };
    const prompt = h("button", { type: "button", title: "Open in the player", onclick: open }, run.prompt);
    const cells = [String(run.repeat), ...methods.map((method) => speed(method, run.lanes[method]))];
    const lead = [h("th", { scope: "row" }, prompt), h("th", {}, run.category)];
    return h("tr", {}, lead, cells.map((cell) => h("td", {}, cell)));
  });
  const columns = ["Prompt (opens in the player)", "Category", "Repeat", ...methods.map((method) => names[method])];
  return table("Races", columns, h("tbody", {}, rows));
}
