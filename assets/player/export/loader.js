// Starts the player in a page that carries its files as JSON. They load as native modules, through an import map.
{
  /** @type {import("./standalone.js").Sources} */
  const sources = JSON.parse(document.getElementById("player-sources")?.textContent ?? "");
  /** @type {(tag: string, properties: object) => void} */
  const add = (tag, properties) => document.head.append(Object.assign(document.createElement(tag), properties));
  /** @type {(code: string) => string} */
  const urlOf = (code) => URL.createObjectURL(new Blob([code], { type: "text/javascript;charset=utf-8" }));

  /**
   * A blob has no folder to be relative to, so its imports take the names that the import map gives.
   * The lint rules keep every import to one of these two forms.
   * @param {string} name
   */
  const moduleOf = (name) =>
    sources.files[name]
      .replaceAll(' from "../', ' from "draftrace/')
      .replaceAll(' from "./', ` from "draftrace/${name.slice(0, name.lastIndexOf("/") + 1)}`);

  const names = Object.keys(sources.files);
  const modules = names.filter((name) => name.endsWith(".js"));
  const imports = Object.fromEntries(modules.map((name) => [`draftrace/${name}`, urlOf(moduleOf(name))]));
  add("script", { type: "importmap", textContent: JSON.stringify({ imports }) });

  const sheets = names.filter((name) => name.startsWith("styles/"));
  add("style", { textContent: sheets.map((name) => sources.files[name]).join("\n") });

  const plotlyUrl = sources.plotly ? urlOf(sources.plotly) : undefined;
  window.draftracePlayer = import(imports["draftrace/player.js"]).then((player) => ({
    createPlayer: (element, options) => player.createPlayer(element, { plotlyUrl, sources, ...options }),
  }));
}
