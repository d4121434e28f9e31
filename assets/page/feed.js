/** Reads the growing log of app/feed.py. The function returned takes the latest log and gives its new events. */
export function createFeed() {
  let run = null;
  let cursor = 0;
  return (log) => {
    const first = log.slice(0, log.indexOf("\n"));
    if (first !== run) [run, cursor] = [first, 0];
    const lines = log.slice(cursor).split("\n").filter(Boolean);
    cursor = Math.max(cursor, log.length);
    return lines.map((line) => JSON.parse(line));
  };
}
