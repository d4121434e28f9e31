// The Models tab's account of what is loaded, and of a load that runs or has failed.

import { h, notice } from "./dom.js";
import { onStatus, refresh } from "./status.js";

/** @import { Widget } from "./catalogue.js" */
/** @import { Ready, Status } from "./status.js" */

/** @type {Record<string, string>} */
const ROLES = { target: "Target", draft: "Draft", pard: "PARD draft" };

const banner = notice();
const activity = h("span", { role: "status" });
const bar = h("progress", { max: 1, "aria-label": "Loading the models" });
const cancelButton = h("button", { type: "button", class: "page-button", onclick: cancel }, "Cancel");
const progress = h("div", { class: "panel-card loading", hidden: true }, activity, bar, cancelButton);

/** @type {Pick<Widget<{}>, "trigger" | "server">} */
let gradio;
/** @type {Status | undefined} */
let status;
let asked = false; // whether this page's own load is queued or running
let started = false; // whether the server has begun it

/** @param {Widget<{value: string}>} widget */
export function mount({ element, props, watch, ...rest }) {
  gradio = rest;
  const summary = h("div", { class: "panel-card loaded" });
  element.append(banner.element, progress, summary);
  watch("value", () => receive(JSON.parse(props.value)));
  onStatus((latest) => {
    status = latest;
    showProgress();
    if (status.state === "ready") summary.replaceChildren(...describe(status));
    if (status.state === "failed")
      summary.replaceChildren(h("h2", {}, "No models are loaded"), h("p", {}, status.text));
  });
}

export const loadPreset = () => ask("select");
export const loadOwn = () => ask("submit");

/** This page's load has ended, one way or another. */
export function settle() {
  asked = started = false;
  showProgress();
  refresh();
}

/** @param {string} event */
function ask(event) {
  if (asked) return;
  asked = true;
  banner.show("");
  showProgress();
  gradio.trigger(event);
}

/** @param {{status?: string, error?: string, end?: true}} event */
function receive(event) {
  if (!asked) return;
  if (event.status) {
    started = true;
    showProgress();
    refresh();
  } else {
    banner.show(event.error ?? "");
    settle();
  }
}

async function cancel() {
  asked = false;
  gradio.trigger("stop");
  await gradio.server.cancel_load(null);
  banner.show("The load was cancelled.", "note");
  settle();
}

function showProgress() {
  const loading = status?.state === "loading" ? status : null;
  progress.hidden = !asked && !loading;
  activity.textContent = `${loading?.text ?? (started ? "Starting" : "Waiting for its turn")}…`;
  bar.value = loading?.share ?? 0;
}

/** @param {Ready} ready */
function describe({ preset, hardware, details, missing, notes }) {
  const rows = Object.entries(details).flatMap(([role, model]) => [
    h("dt", {}, ROLES[role]),
    h(
      "dd",
      {},
      model.adapter ? `The draft, with the adapter ${model.adapter}` : model.id,
      h("small", {}, `${model.dtype} on ${model.device}, ${model.kernel} kernel`),
    ),
  ]);
  return [
    h("h2", {}, preset ? `Loaded: the preset ${preset}` : "Loaded: your own models"),
    h("dl", {}, ...rows, h("dt", {}, "Hardware"), h("dd", {}, hardware)),
    ...[...notes, ...Object.values(missing)].map((note) => h("p", { class: "remark" }, note)),
  ];
}
