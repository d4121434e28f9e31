// The title, and the state of the models.

import { h } from "./dom.js";
import { connect, onStatus } from "./status.js";

const shortName = (id) => id.split(/[\\/]/).filter(Boolean).at(-1);

export function mount({ element, server }) {
  const text = h("span");
  const bar = h("progress", { max: 1, "aria-label": "Loading the models" });
  const state = h("p", { class: "model-state", role: "status" }, text, bar);
  element.append(
    h("h1", {}, "Draftrace"),
    h("p", { class: "tagline" }, "Speculative decoding methods, racing to the same answer"),
    state,
  );
  onStatus((status) => {
    const { target, draft } = status.models ?? {};
    state.dataset.state = status.state;
    text.textContent = state.title = {
      loading: () => `${status.text}…`,
      failed: () => "The models didn't load",
      ready: () => shortName(target) + (draft ? `, drafted by ${shortName(draft)}` : ""),
    }[status.state]();
    bar.value = status.share ?? 0;
  });
  connect(server);
}
