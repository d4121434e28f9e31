// Draws the library's Plotly figures in the page's own colours. gr.Plot would replace the player's Plotly.

import { h } from "./dom.js";

let loading;
let redraw = () => {};
new MutationObserver(() => redraw()).observe(document.body, { attributeFilter: ["class"] });

export async function drawCharts(element, figures, plotlyUrl) {
  if (!window.Plotly) {
    await (loading ??= new Promise((onload) => document.head.append(h("script", { src: plotlyUrl, onload }))));
  }
  while (element.children.length < figures.length) element.append(h("figure", {}, h("figcaption"), h("div")));
  redraw = () => figures.forEach((figure, index) => draw(element.children[index], figure));
  redraw();
}

function draw({ children: [caption, plot] }, { data, layout }) {
  const style = getComputedStyle(plot);
  const grid = style.getPropertyValue("--border-color-primary");
  const axis = { gridcolor: grid, zerolinecolor: grid, automargin: true, fixedrange: true };
  caption.textContent = layout.title.text;
  const themed = {
    ...layout,
    title: undefined,
    height: 300,
    margin: { l: 8, r: 8, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: style.fontFamily, color: style.color, size: 12 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { ...layout.xaxis, ...axis },
    yaxis: { ...layout.yaxis, ...axis },
  };
  const player = getComputedStyle(document.querySelector(".draftrace"));
  const coloured = data.map((lane) => {
    const color = player.getPropertyValue(`--${lane.name.toLowerCase()}`);
    return { ...lane, marker: { color }, error_y: lane.error_y && { ...lane.error_y, color: style.color } };
  });
  window.Plotly.react(plot, coloured, themed, { displayModeBar: false, responsive: true });
}
