/**
 * Reads the values of `Log` in app/server/feed.py.
 * @returns {(value: string) => Record<string, any>[]} takes the latest value, and gives the events not yet seen
 */
export function createFeed() {
  let current = "";
  let seen = 0;
  return (value) => {
    const [head, ...lines] = value.split("\n").slice(0, -1);
    const { run, skipped } = JSON.parse(head);
    /** @type {Record<string, any>[]} */
    const events = run === current ? [] : [{ run }];
    if (run !== current) [current, seen] = [run, 0];
    if (skipped > seen) return events; // the last value will have what was missed
    const fresh = lines.slice(seen - skipped);
    seen += fresh.length;
    return events.concat(fresh.map((line) => JSON.parse(line)));
  };
}
