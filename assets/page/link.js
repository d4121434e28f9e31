// A link holds the prompt and the chosen settings, each as a query parameter of its own name.

export function readLink(names) {
  const query = new URLSearchParams(location.search);
  const given = names.filter((name) => query.get(name));
  return { prompt: query.get("prompt"), settings: Object.fromEntries(given.map((name) => [name, query.get(name)])) };
}

export function writeLink(prompt, settings) {
  return `${location.origin}${location.pathname}?${new URLSearchParams({ prompt, ...settings })}`;
}
