// The Models tab's account of what is loaded, and of a load that failed.

import { h, notice } from "./dom.js";
import { onStatus, refresh } from "./status.js";

const ROLES = { target: "Target", draft: "Draft", pard: "PARD draft" };

export function mount({ element, props, watch }) {
  const banner = notice();
  const summary = h("div", { class: "panel-card loaded" });
  element.append(banner.element, summary);
  watch("value", () => {
    banner.show(JSON.parse(props.value).error ?? "");
    refresh();
  });
  onStatus((status) => summary.replaceChildren(...describe(status)));
}

function describe({ state, text, preset, models, missing }) {
  if (state === "loading") return [h("h2", {}, `${text}…`)];
  if (state === "failed") return [h("h2", {}, "No models are loaded"), h("p", {}, text)];
  const rows = Object.entries(models).flatMap(([role, id]) => [h("dt", {}, ROLES[role]), h("dd", {}, id)]);
  if (!models.pard && !missing.pard) rows.push(h("dt", {}, ROLES.pard), h("dd", {}, "the draft, with an adapter"));
  return [
    h("h2", {}, preset ? `Loaded: the preset ${preset}` : "Loaded: your own models"),
    h("dl", {}, rows),
    ...Object.values(missing).map((why) => h("p", { class: "left-out" }, why)),
  ];
}
