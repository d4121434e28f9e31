/** Make an element. Children that are strings become text nodes, so nothing is ever parsed as markup. */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** A line for an error or a note, which takes no room while it has none. */
export function notice() {
  const text = h("span", { role: "alert" });
  const dismiss = h("button", { type: "button", "aria-label": "Dismiss", onclick: () => show("") }, "×");
  const element = h("div", { class: "notice", "data-kind": "" }, text, dismiss);
  function show(message, kind = "error") {
    element.dataset.kind = message ? kind : "";
    text.textContent = message;
  }
  return { element, show };
}
