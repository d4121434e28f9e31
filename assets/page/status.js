// What the server has loaded: Loader.status in app/loader.py.

const listeners = [];
let ask, latest, timer;

export function connect(server) {
  ask = server.status;
  refresh();
}

/** Call `listener` with the status now, if it is known, and whenever it changes. */
export function onStatus(listener) {
  listeners.push(listener);
  if (latest) listener(latest);
}

/** Ask the server, and keep asking while it loads. */
export async function refresh() {
  const status = await ask?.(null).catch(() => null);
  clearTimeout(timer);
  if (status?.state === "loading") timer = setTimeout(refresh, 500);
  if (!status?.state || JSON.stringify(status) === JSON.stringify(latest)) return;
  latest = status;
  for (const listener of listeners) listener(status);
}
