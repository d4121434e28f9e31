// The title, and the state of the models. It opens to say what is loaded, and what to know about it.

import { h, menu } from "./dom.js";
import { connect, onStatus } from "./status.js";

/** @import { Widget } from "./catalogue.js" */
/** @import { Ready, Status } from "./status.js" */

/** @type {Record<string, string>} */
const ROLES = { target: "Target", draft: "Draft", pard: "PARD draft" };

/** @param {string} id */
const shortName = (id) => id.split(/[\\/]/).filter(Boolean).at(-1) ?? id;

/** @param {Widget<{}>} widget */
export function mount({ element, server }) {
  const text = h("span", { class: "model-words", role: "status" });
  const bar = h("progress", { max: 1, "aria-label": "Loading the models" });
  const count = h("span", { class: "count" });
  const details = h("div");
  const state = menu("model-state", [text, bar, count], details);
  element.append(
    h("h1", {}, "Draftrace"),
    h("p", { class: "tagline" }, "Speculative decoding methods, racing to the same answer"),
    state,
  );
  onStatus((status) => {
    const notes =
      status.state === "ready" ? [...new Set([...(status.notes ?? []), ...Object.values(status.missing)])] : [];
    state.dataset.state = status.state;
    text.textContent = headline(status);
    bar.value = status.state === "loading" ? status.share : 0;
    count.textContent = notes.length ? `${notes.length} ${notes.length === 1 ? "note" : "notes"}` : "";
    details.replaceChildren(
      status.state === "ready" ? listModels(status) : h("p", {}, status.text),
      ...notes.map((note) => h("p", { class: "model-note" }, note)),
    );
  });
  connect(server);
}

/** @param {Status} status */
function headline(status) {
  if (status.state === "loading") return `${status.text}…`;
  if (status.state === "failed") return "The models didn't load";
  const { target, draft } = status.models;
  return shortName(target) + (draft ? `, drafted by ${shortName(draft)}` : "");
}

/** @param {Ready} status */
function listModels({ details, hardware }) {
  const rows = Object.entries(details ?? {}).map(([role, { id, adapter, dtype, kernel }]) => [
    ROLES[role] ?? role,
    `${id}${adapter ? ` with the adapter ${shortName(adapter)}` : ""} (${dtype}, ${kernel})`,
  ]);
  return h(
    "dl",
    {},
    [...rows, ["Hardware", hardware]].flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}
