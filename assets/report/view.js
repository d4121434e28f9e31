// Lays out a benchmark's report, for the Compare tab and for the saved page. It imports nothing: that page holds it inline.

/** @import {Block, Host, Report, Table} from "./types.js" */

const SHOWN_CATEGORIES = 6;
const PLAYER_PANELS = ["transport", "verdict", "legend", "mechanism", "narration", "text", "plot", "rows"];

/**
 * Strings become text nodes, so nothing is ever parsed as markup.
 * @param {string} name a tag, then any classes after dots
 * @param {Record<string, string>} attributes
 * @param {...(Node | string | false)} children
 */
function make(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @param {string} name
 * @param {() => void} onclick
 * @param {...(Node | string)} children
 */
function pressable(name, onclick, ...children) {
  return Object.assign(make(`button.${name}`, { type: "button" }, ...children), { onclick });
}

/**
 * @param {HTMLElement} element
 * @param {Report} report
 * @param {Host} host
 * @returns {() => void} takes the report down
 */
export function showReport(element, report, host) {
  /** @type {(() => void)[]} */
  const cleanups = [];

  /** @param {number} place */
  function dot(place) {
    const { light, dark } = report.palette[place % report.palette.length];
    return make("span.dot", { style: `--light: ${light}; --dark: ${dark}` });
  }

  /**
   * @param {Block} block
   * @returns {HTMLElement}
   */
  function draw(block) {
    switch (block.kind) {
      case "text":
        return make("p", {}, block.text);
      case "list":
        return make("ul.small", {}, ...block.items.map((item) => make("li", {}, item)));
      case "facts":
        return make(
          "dl.facts",
          {},
          ...block.facts.flatMap(([name, fact]) => [make("dt", {}, name), make("dd", {}, fact)]),
        );
      case "code":
        return codeBlock(block.title, block.text, block.note);
      case "table":
        return laneTable(block, dot);
      case "row":
        return make("div.side-by-side", {}, ...block.blocks.map(draw));
      case "more":
        return make("details", {}, make("summary", {}, block.title), ...block.blocks.map(draw));
      case "chart": {
        // Plotly's titles are markup, which Python has escaped.
        const title = block.figure.layout.title.text
          .replaceAll("&lt;", "<")
          .replaceAll("&gt;", ">")
          .replaceAll("&amp;", "&");
        const plot = make("div.chart", { role: "img", "aria-label": title });
        cleanups.push(host.drawChart(plot, block.figure, report.palette));
        return make("figure", {}, make("figcaption", {}, title), plot);
      }
    }
  }

  const sections = report.sections.map(({ title, blocks }) => section(title, ...blocks.map(draw)));
  const replays = replaySection(report, host);
  cleanups.push(replays.dispose);
  const races = section("Each race", raceTable(report, host.fetchRace && replays.playRace));
  element.replaceChildren(
    make("div.bench-report", {}, verdictSection(report, dot), ...sections, replays.element, races),
  );
  return () => cleanups.forEach((cleanup) => cleanup());
}

/**
 * @param {string} title
 * @param {...HTMLElement} content
 */
function section(title, ...content) {
  return make("section.report-part", { "data-title": title }, make("h3", {}, title), ...content);
}

/**
 * @param {Report} report
 * @param {(place: number) => HTMLElement} dot
 */
function verdictSection({ subject, progress, verdict, figures, categories }, dot) {
  const tiles = figures.map(({ label, value, detail }) =>
    make("div", {}, make("dt", {}, label), make("dd", {}, make("b", {}, value), make("span.small", {}, detail))),
  );
  const parts = categories.map(({ name, headline, evidence }) =>
    make("div", {}, make("dt", {}, name), make("dd", {}, make("b", {}, headline), make("span.small", {}, evidence))),
  );
  const more = parts.slice(SHOWN_CATEGORIES);
  return make(
    "section.report-part.decision",
    { "data-kind": verdict.kind },
    make("p.small", {}, ["Verdict", subject, progress].filter(Boolean).join(" · ")),
    make("h2", {}, ...verdict.colours.map(dot), verdict.headline),
    make("p.evidence", {}, verdict.evidence, !verdict.disagrees && ` ${verdict.end_to_end}`),
    verdict.disagrees && make("p.caution", {}, verdict.end_to_end),
    tiles.length > 0 && make("dl.tiles", {}, ...tiles),
    parts.length > 0 && make("dl.categories", {}, ...parts.slice(0, SHOWN_CATEGORIES)),
    more.length > 0 &&
      make("details", {}, make("summary", {}, `${more.length} more categories`), make("dl.categories", {}, ...more)),
  );
}

/**
 * @param {string} title
 * @param {string} text
 * @param {string} note
 */
function codeBlock(title, text, note) {
  const code = make("pre", {}, text);
  const copy = pressable("report-button", copyText, "Copy");
  copy.setAttribute("aria-label", `Copy: ${title}`);
  async function copyText() {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(code);
      copy.textContent = "Selected";
    }
    setTimeout(() => (copy.textContent = "Copy"), 1500);
  }
  return make("div.command", {}, make("h4", {}, title), copy, code, note !== "" && make("p.small", {}, note));
}

/**
 * @param {string} label
 * @param {string[]} columns
 * @param {(Node | string)[][]} rows the first cell of each names it
 */
function scrollingTable(label, columns, rows) {
  const head = make("thead", {}, make("tr", {}, ...columns.map((name) => make("th", { scope: "col" }, name))));
  const body = make("tbody", {});
  for (const [first, ...cells] of rows) {
    body.append(make("tr", {}, make("th", { scope: "row" }, first), ...cells.map((cell) => make("td", {}, cell))));
  }
  return make("div.scrolls", { role: "group", "aria-label": label, tabindex: "0" }, make("table", {}, head, body));
}

/**
 * @param {Table} table
 * @param {(place: number) => HTMLElement} dot
 */
function laneTable({ title, titled, columns, rows, colours, note }, dot) {
  const marked = rows.map(([lane, ...cells], index) => [make("span", {}, dot(colours[index]), lane), ...cells]);
  const table = scrollingTable(title, columns, marked);
  return make("div.lane-table", {}, titled && make("h4", {}, title), table, note !== "" && make("p.small", {}, note));
}

/**
 * @param {Report} report
 * @param {((file: string, title: string) => void) | undefined} play
 */
function raceTable({ races }, play) {
  const rows = races.rows.map(({ title, file, cells: [prompt, ...cells] }) => [
    play ? pressable("prompt", () => play(file, title), prompt) : make("span.prompt", {}, prompt),
    ...cells,
  ]);
  const columns = races.columns.with(0, play ? "Prompt (press to play)" : "Prompt");
  return make("div.races", {}, scrollingTable("Each race", columns, rows));
}

/**
 * One player, for the best and the worst race and for any that the list opens.
 * @param {Report} report
 * @param {Host} host
 */
function replaySection({ replays }, host) {
  const [stage, caption] = [make("div", {}), make("p.small", { role: "status" })];
  /** @type {any} */
  let player;
  let latest = 0;

  /**
   * @param {Promise<string>} trace
   * @param {{title: string, lanes: string[] | null, autoplay: boolean}} options
   */
  async function open(trace, { title, lanes, autoplay }) {
    const mine = ++latest;
    choices.forEach((choice, index) => choice.setAttribute("aria-pressed", String(replays[index].title === title)));
    const json = await trace.catch(() => null);
    if (mine !== latest) return;
    const named = replays.some((replay) => replay.title === title);
    caption.textContent = json === null ? `${title} can't be opened: its trace is gone.` : named ? "" : title;
    if (json === null) return;
    player ??= host.createPlayer(stage, { panels: PLAYER_PANELS, keys: false });
    player.configure({ lanes });
    player.open(json, { label: title, autoplay });
    if (!autoplay) player.seek(Infinity);
  }

  const choices = replays.map(({ title, detail, prompt, lanes, trace }) =>
    pressable(
      "choice",
      () => open(unpack(trace), { title, lanes, autoplay: true }),
      make("b", {}, `${title}: ${detail}`),
      make("span.small", {}, prompt),
    ),
  );
  const element = section("Watch a race", make("div.choices", {}, ...choices), caption, stage);
  element.hidden = replays.length === 0;

  // The player costs time to set up, so it waits until the reader comes near.
  const nearing = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      nearing.disconnect();
      if (!latest && replays.length) open(unpack(replays[0].trace), { ...replays[0], autoplay: false });
    },
    { rootMargin: "400px" },
  );
  nearing.observe(element);

  return {
    element,
    /** @type {(file: string, title: string) => Promise<void>} */
    async playRace(file, title) {
      element.hidden = false;
      if (host.fetchRace) await open(host.fetchRace(file), { title, lanes: null, autoplay: true });
      element.scrollIntoView({ block: "start" });
    },
    dispose() {
      latest++;
      nearing.disconnect();
      player?.dispose();
    },
  };
}

/** @param {string} packed text in gzip and base64 */
function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
}
