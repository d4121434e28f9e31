// What the server has loaded: Loader.status in app/server/loader.py.

import { computed, signal } from "@preact/signals-core";

/**
 * @typedef {object} Ready
 * @property {"ready"} state
 * @property {string | null} preset
 * @property {string} hardware
 * @property {Record<string, import("../player/model/records.js").Model & {label: string}>} models By role. A label is
 *   the id, with the checkpoint's kind if the id could mislead.
 * @property {Record<string, string>} missing Why a method can't race, by its name.
 * @property {string[]} notes They include why any of the default methods can't race.
 * @property {Record<string, any>} defaults The default settings.
 * @property {{lanes: string[], max_new_tokens?: number}} pageDefaults Where the page's default race differs from them.
 *
 * @typedef {{state: "loading", text: string, share: number}} Loading
 * @typedef {{state: "failed", text: string, retry: boolean}} Failed `retry` says whether a race tries the load again.
 * @typedef {{state: "none", text: string}} None The operator's servers race alone.
 * @typedef {Ready | Loading | Failed | None} Status
 */

const POLL_MS = 500;
const RETRY_MS = 2000;

export const status = signal(/** @type {Status} */ ({ state: "loading", text: "Starting", share: 0 }));
/** The latest ready status. It stays while other models load. */
export const loaded = signal(
  /** @type {Pick<Ready, "defaults" | "missing"> & Partial<Ready>} */ ({ defaults: {}, missing: {} }),
);

/** False when the operator's servers race alone. */
export const hasModels = computed(() => status.value.state !== "none");

/** @type {((nothing: null) => Promise<Status | undefined>) | undefined} */
let ask;
let timer = 0;
let asked = 0;

/** @param {{status: (nothing: null) => Promise<Status | undefined>}} server */
export function connect(server) {
  ask = server.status;
  refresh();
}

/** Fetch the status. Poll while the models load, even if the network drops meanwhile. */
export async function refresh() {
  const turn = ++asked;
  const latest = await ask?.(null).catch(() => undefined);
  if (turn !== asked) return;
  if (latest?.state && JSON.stringify(latest) !== JSON.stringify(status.value)) status.value = latest;
  if (status.value.state === "ready") loaded.value = { ...status.value };
  clearTimeout(timer);
  if (status.value.state === "loading") timer = setTimeout(refresh, latest?.state ? POLL_MS : RETRY_MS);
}
