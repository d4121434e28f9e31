// What the server has loaded: Loader.status in app/server/loader.py.

/**
 * @typedef {object} Model
 * @property {string} id Its name, and its kind where the name may mislead.
 * @property {string} dtype
 * @property {string} device
 * @property {string} kernel
 * @property {string | null} adapter
 *
 * @typedef {object} Ready
 * @property {"ready"} state
 * @property {string | null} preset
 * @property {string} hardware
 * @property {Record<string, string>} models Each checkpoint's name, by role.
 * @property {Record<string, Model>} details By role. With an adapter, the draft is here under two.
 * @property {Record<string, string>} missing Why a method can't race, by its name.
 * @property {string[]} notes
 * @property {Record<string, any>} defaults The settings of a race that chooses none.
 * @property {{lanes: number, max_new_tokens: number, prompt_tokens: number}} limits
 *
 * @typedef {{state: "loading", text: string, share: number}} Loading
 * @typedef {{state: "failed", text: string, retry: boolean}} Failed `retry` says whether a race tries the load again.
 * @typedef {Ready | Loading | Failed} Status
 */

const POLL_MS = 500;
const RETRY_MS = 2000;

/** @type {((status: Status) => void)[]} */
const listeners = [];
/** @type {((nothing: null) => Promise<Status | undefined>) | undefined} */
let ask;
/** @type {Status | undefined} */
let latest;
let timer = 0;
let asked = 0;

/** @param {{status: (nothing: null) => Promise<Status | undefined>}} server */
export function connect(server) {
  ask = server.status;
  refresh();
}

/**
 * Call `listener` with the status now, if it is known, and whenever it changes.
 * @param {(status: Status) => void} listener
 */
export function onStatus(listener) {
  listeners.push(listener);
  if (latest) listener(latest);
}

/** Ask the server. Keep asking while it loads, even if the network drops meanwhile. */
export async function refresh() {
  const turn = ++asked;
  const status = await ask?.(null).catch(() => undefined);
  if (turn !== asked) return;
  clearTimeout(timer);
  if (!status?.state) {
    if (ask && (!latest || latest.state === "loading")) timer = setTimeout(refresh, RETRY_MS);
    return;
  }
  if (status.state === "loading") timer = setTimeout(refresh, POLL_MS);
  if (JSON.stringify(status) === JSON.stringify(latest)) return;
  latest = status;
  for (const listener of listeners) listener(status);
}
