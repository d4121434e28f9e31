interface Window {
  /** Set by export/loader.js. */
  draftracePlayer: Promise<Pick<typeof import("./player.js"), "createPlayer">>;
}
