// One labelled control, made from a setting's schema.

import { h } from "./dom.js";
import { isOn, problemWith } from "./values.js";

/** @import { Field } from "./catalogue.js" */
/** @typedef {{chosen: string, usual: string}} Value the visitor's choice or "", and what holds without one */

let made = 0;

/**
 * @param {Field} field
 * @param {() => Value} read
 * @param {(text: string) => void} write called with "" when the setting is left alone again
 * @param {{multiline?: boolean, blank?: string}} [look] `blank` shows where there is no usual value
 */
export function createField(field, read, write, { multiline = false, blank = "auto" } = {}) {
  const id = `setting-${++made}`;
  const attributes = { id, "aria-describedby": `${id}-about` };
  const about = h("small", { id: `${id}-about`, "aria-live": "polite" });
  /** @type {HTMLElement} */
  let control;
  /** @type {(value: Value) => void} */
  let show;

  if (field.type === "boolean") {
    const onchange = () => write(box.checked === isOn(read().usual) ? "" : String(box.checked));
    const box = (control = h("input", { ...attributes, type: "checkbox", onchange }));
    show = ({ chosen, usual }) => (box.checked = isOn(chosen || usual));
  } else if (field.enum) {
    const onchange = () => write(select.value === read().usual ? "" : select.value);
    const unknown = h("option", { value: "" }, blank);
    const choices = field.enum.map((choice) => h("option", {}, String(choice)));
    const select = (control = h("select", { ...attributes, onchange }, unknown, choices));
    show = ({ chosen, usual }) => {
      unknown.hidden = Boolean(usual);
      select.value = chosen || usual;
    };
  } else {
    // A number is typed as text: a browser's number field would swallow a mistake without a word.
    const typing = { ...attributes, autocomplete: "off", oninput: () => write(input.value) };
    const inputmode = { integer: "numeric", number: "decimal" }[field.type ?? ""];
    const input = multiline
      ? h("textarea", { ...typing, rows: 2 })
      : h("input", { ...typing, type: "text", inputmode });
    control = input;
    show = ({ chosen, usual }) => {
      input.placeholder = usual || blank;
      if (input.value.trim() !== chosen.trim()) input.value = chosen;
    };
  }

  const element = h("div", { class: "field" }, h("label", { for: id }, field.title), control, about);
  function paint() {
    const value = read();
    const problem = problemWith(field, value.chosen);
    const words = problem ?? field.description ?? "";
    show(value);
    control.ariaInvalid = String(problem !== null);
    element.classList.toggle("chosen", value.chosen !== "");
    if (about.textContent !== words) about.textContent = words;
  }
  return { element, paint };
}
