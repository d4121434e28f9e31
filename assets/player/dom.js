// Building elements. Strings always become text nodes, so nothing in a trace can turn into markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  setChildren(element, children);
  return element;
}

/** `h("p.note.wide", {title}, "text", child)`. Falsy children are skipped, and arrays flattened. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  return fill(element, attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Set the share, 0 to 1, that the stylesheet draws as a bar's length or a marker's place. */
export function setShare(element, share) {
  element.style.setProperty("--share", Math.min(1, Math.max(0, share || 0)).toFixed(4));
  return element;
}

/** A function `(key, ...rest)` that calls `render(...rest)` only when the key differs from the last one. */
export function onChange(render) {
  let shown;
  return (key, ...rest) => {
    if (key !== shown) render(...rest);
    shown = key;
  };
}

export function panel(name, title, note, ...children) {
  return h(
    `section.card.${name}`,
    {},
    h("header.card-head", {}, h("h2", {}, title), note && h("p.note", {}, note)),
    children,
  );
}

export const prefersStill = () => matchMedia("(prefers-reduced-motion: reduce)").matches;
