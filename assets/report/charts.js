// Draws a report's Plotly figures in the page's theme and width. It imports nothing: a saved report holds it inline.

/** @import {Colour, Figure} from "./types.js" */

/**
 * A chart is drawn once it has a width, so one in a hidden tab waits until the tab opens.
 * @param {HTMLElement} element
 * @param {Figure} figure
 * @param {Colour[]} palette
 * @param {() => any} getPlotly gives Plotly, or a promise of it
 * @returns {() => void} takes the chart down
 */
export function drawChart(element, figure, palette, getPlotly) {
  let drawn = "";
  /** @type {any} */
  let plotly;
  async function update() {
    if (!element.clientWidth) return;
    plotly = await getPlotly();
    const theme = element.closest(".dark") ? "dark" : "light";
    const wanted = `${theme} ${element.clientWidth}`;
    if (!element.isConnected || !element.clientWidth || wanted === drawn) return;
    drawn = wanted;
    const style = getComputedStyle(element);
    const data = figure.data.map((series) => {
      const color = palette[series.meta.colour % palette.length][theme];
      const bars = series.error_y && { error_y: { ...series.error_y, color: style.color } };
      return { ...series, marker: { ...series.marker, color }, line: { ...series.line, color }, ...bars };
    });
    plotly?.react(element, data, themedLayout(figure.layout, element, style), { displayModeBar: false });
  }
  const resizing = new ResizeObserver(update);
  const theming = new MutationObserver(update);
  resizing.observe(element);
  for (const root of [document.documentElement, document.body]) theming.observe(root, { attributeFilter: ["class"] });
  return () => {
    resizing.disconnect();
    theming.disconnect();
    plotly?.purge(element);
  };
}

/**
 * @param {Record<string, any>} layout
 * @param {HTMLElement} element
 * @param {CSSStyleDeclaration} style
 */
function themedLayout(layout, element, style) {
  const grid = style.getPropertyValue("--report-line");
  const axis = { gridcolor: grid, zerolinecolor: grid, automargin: true, fixedrange: true, ticklabelstandoff: 4 };
  return {
    ...structuredClone(layout),
    title: undefined,
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 8, r: 12, t: 8, b: 8 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { family: style.fontFamily, color: style.color, size: 12 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom" },
    xaxis: { ...layout.xaxis, ...axis, title: { ...layout.xaxis?.title, font: { size: 12 } } },
    yaxis: { ...layout.yaxis, ...axis },
  };
}
