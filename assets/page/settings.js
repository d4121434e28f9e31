// A form for the library's Settings, made from their schema. It holds only what the visitor chose:
// the rest comes from the preset or the calibration, and shows as placeholders.

import { h } from "./dom.js";

const SAMPLING = ["temperature", "top_k", "top_p", "repetition_penalty", "seed"];
const isOn = (value) => ["true", "1", "yes", "on"].includes(String(value).toLowerCase());
const sentence = (text) => text.replace(/^(Speculative|PARD|CARD)[:,] /, "").replace(/^./, (c) => c.toUpperCase());

export function createSettings({ fields, names, onChange }) {
  let chosen = {};
  let defaults = {};
  let missing = {};
  const painters = [];
  const current = (name) => chosen[name] ?? defaults[name] ?? fields[name].default;
  const paint = () => painters.forEach((painter) => painter());

  /** Change some settings; an empty value leaves one alone again. */
  function choose(changes) {
    chosen = Object.fromEntries(Object.entries({ ...chosen, ...changes }).filter(([, value]) => value !== ""));
    paint();
    onChange(chosen);
  }

  function checkbox(attributes, isChecked, changes) {
    const input = h("input", { type: "checkbox", ...attributes, onchange: () => choose(changes(input.checked)) });
    painters.push(() => (input.checked = isChecked()));
    return input;
  }

  function lanes() {
    const racing = () => String(current("methods")).split(",").map((name) => name.trim().toLowerCase());
    const toggled = (method, on) => Object.keys(names).filter((one) => (one === method ? on : racing().includes(one)));
    const boxes = Object.entries(names).map(([method, name]) => {
      const input = checkbox({}, () => racing().includes(method), (on) => ({ methods: toggled(method, on) }));
      painters.push(() => (input.disabled = method in missing));
      return h("label", {}, input, name);
    });
    const why = h("small");
    painters.push(() => (why.textContent = Object.values(missing).join(" ")));
    return h("div", { class: "lanes", role: "group", "aria-label": "Lanes" }, boxes, why);
  }

  function field(name) {
    if (name === "methods") return lanes();
    const attributes = { id: `setting-${name}`, "aria-describedby": `about-${name}` };
    let input;
    if (fields[name].type === "boolean") {
      input = checkbox(attributes, () => isOn(current(name)), (on) => ({ [name]: on }));
    } else {
      // Text, so that the server sees a mistyped number and says what is wrong with it.
      const oninput = () => choose({ [name]: input.value.trim() });
      input = h("input", { ...attributes, type: "text", inputmode: "decimal", autocomplete: "off", oninput });
      painters.push(() => {
        input.placeholder = defaults[name] ?? "auto";
        if (input.value.trim() !== String(chosen[name] ?? "")) input.value = chosen[name] ?? "";
      });
    }
    const about = h("small", { id: `about-${name}` }, sentence(fields[name].description));
    return h("div", { class: "field" }, h("label", { for: attributes.id }, name), input, about);
  }

  const groupOf = (name) => names[name.split("_")[0]] ?? (SAMPLING.includes(name) ? "Sampling" : "Race");
  const listed = Object.keys(fields).filter((name) => name !== "card_schedule");
  const groups = [...new Set(listed.map(groupOf))].map((title) =>
    h("fieldset", {}, h("legend", {}, title), listed.filter((name) => groupOf(name) === title).map(field)),
  );
  const reset = () => choose(Object.fromEntries(Object.keys(chosen).map((name) => [name, ""])));
  const foot = h(
    "p",
    { class: "foot" },
    "An empty field takes the value shown, from the preset or this machine's calibration.",
    h("button", { type: "button", class: "page-button", onclick: reset }, "Reset all"),
  );
  const count = h("span", { class: "count" });
  painters.push(() => (count.textContent = Object.keys(chosen).length || ""));
  const summary = h("summary", { class: "page-button" }, "Settings", count);
  const panel = h("details", { class: "settings" }, summary, h("div", { class: "sheet" }, groups, foot));
  panel.addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    panel.open = false;
    summary.focus();
  });
  document.addEventListener("click", (event) => panel.contains(event.target) || (panel.open = false));

  const schedule = checkbox(
    { role: "switch" },
    () => (chosen.card_schedule ?? defaults.card_schedule) === "overlapped",
    (on) => ({ card_schedule: on ? "overlapped" : "turns" }),
  );
  const overlap = h("label", { class: "switch", title: fields.card_schedule.description }, schedule, "Overlap CARD");

  function showDefaults(status) {
    [defaults, missing] = [status.defaults ?? {}, status.missing ?? {}];
    paint();
  }

  paint();
  return { overlap, panel, choose, showDefaults, chosen: () => chosen };
}
