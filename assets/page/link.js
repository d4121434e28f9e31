// The page's addresses. docs/page.md lists their query parameters.

const arrival = new URLSearchParams(location.search);

export const isEmbedded = arrival.has("embed");

/**
 * Those of these parameters that the visitor arrived with. They leave the address bar, so that a reload
 * keeps what was typed since. An embed keeps nothing, and so keeps its address.
 * @param {string[]} names
 * @returns {Record<string, string>}
 */
export function takeParameters(names) {
  const given = [...arrival].filter(([name]) => names.includes(name));
  if (!isEmbedded && given.length) history.replaceState(history.state, "", changed(names.map((name) => [name, null])));
  return Object.fromEntries(given);
}

/**
 * The present address with some parameters set, or removed by null.
 * @param {[string, string | null][]} parameters
 */
export function changed(parameters) {
  const address = new URL(location.href);
  for (const [name, value] of parameters) {
    if (value === null) address.searchParams.delete(name);
    else address.searchParams.set(name, value);
  }
  return address.href;
}

/** @param {Record<string, string>} parameters */
export function linkTo(parameters) {
  // These may stand unescaped in a query, and a lane is easier to read and edit with them.
  const query = String(new URLSearchParams(parameters)).replace(/%3A|%3B|%2C|%3D/g, decodeURIComponent);
  return `${location.origin}${location.pathname}${query && "?"}${query}`;
}
