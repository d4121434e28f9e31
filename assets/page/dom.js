/** @typedef {Node | string | null | undefined | false} Child */

/**
 * Make an element. Children that are strings become text nodes, so nothing is ever parsed as markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, any>} [attributes] those that start with "on" are listeners
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @param {Child | Child[]} content
 * @param {() => void} onclick
 * @param {Record<string, any>} [attributes]
 */
export function button(content, onclick, attributes = {}) {
  return h("button", { type: "button", class: "page-button", onclick, ...attributes }, content);
}

/** A line for an error or a note, which takes no room while it has none. */
export function notice() {
  const text = h("span", { role: "alert" });
  const dismiss = button("×", () => show(""), { class: null, "aria-label": "Dismiss" });
  const element = h("div", { class: "notice", "data-kind": "" }, text, dismiss);
  /**
   * @param {string} message
   * @param {"error" | "note"} [kind]
   */
  function show(message, kind = "error") {
    element.dataset.kind = message ? kind : "";
    text.textContent = message;
  }
  return { element, show };
}

/**
 * A button that opens a sheet. Escape, or a press elsewhere, closes it.
 * @param {string} name its class
 * @param {Child[]} label
 * @param {...(Child | Child[])} content
 */
export function menu(name, label, ...content) {
  const summary = h("summary", { class: "page-button" }, label);
  const element = h("details", { class: `menu ${name}`, name: "toolbar-menu" }, summary);
  element.append(h("div", { class: "sheet" }, ...content));
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    element.open = false;
    summary.focus();
  });
  for (const kind of ["pointerdown", "focusin"]) {
    document.addEventListener(kind, (event) => event.composedPath().includes(element) || (element.open = false));
  }
  return element;
}

/**
 * An entry of a menu, which closes it.
 * @param {string} title
 * @param {string} detail
 * @param {() => void} onclick
 */
export function menuItem(title, detail, onclick) {
  const item = button([h("b", {}, title), h("small", {}, detail)], choose, { class: "menu-item" });
  function choose() {
    const details = item.closest("details");
    details?.removeAttribute("open");
    // A keyboard keeps its place. After a click, Space should reach the player rather than reopen the menu.
    if (item.matches(":focus-visible")) details?.querySelector("summary")?.focus();
    else item.blur();
    onclick();
  }
  return item;
}
