// The row under the prompt: examples, what the race is doing, the settings and a link to it all.

import { h } from "./dom.js";
import { readLink, writeLink } from "./link.js";
import { createSettings } from "./settings.js";
import { activity, banner, followQueue, isBusy, play } from "./stage.js";
import { onStatus } from "./status.js";

let settings, trigger, offered;

export function mount({ element, props, ...gradio }) {
  trigger = gradio.trigger;
  settings = createSettings({ fields: props.fields, names: props.names, onChange: (chosen) => (props.value = chosen) });
  onStatus(settings.showDefaults);
  followQueue(document.querySelector("#toolbar > [data-testid='status-tracker']"));

  let fromExample = {};
  function pick(example) {
    const undone = Object.keys(fromExample).filter((name) => settings.chosen()[name] === fromExample[name]);
    fromExample = example.settings;
    settings.choose({ ...Object.fromEntries(undone.map((name) => [name, ""])), ...fromExample });
    offer(example.prompt);
    replay(example.url, "Recording");
  }

  const chips = props.examples.map((example) =>
    h("button", { type: "button", class: "page-button", title: `Play a recording: ${example.prompt}`, onclick: () => pick(example) }, example.title),
  );
  const title = h("span", { id: "examples-title" }, "Examples");
  element.append(
    h("div", { class: "examples", role: "group", "aria-labelledby": title.id }, title, chips),
    activity,
    settings.overlap,
    settings.panel,
    h("button", { type: "button", class: "page-button", onclick: () => trigger("copy") }, "Copy link"),
  );

  const link = readLink(Object.keys(props.fields));
  settings.choose(link.settings);
  if (link.prompt !== null) offer(link.prompt);
}

/** Play a stored trace, and cancel the race that it replaces. */
export function replay(url, label) {
  if (isBusy()) trigger("stop");
  return play(url, label);
}

/** The prompt box is Gradio's: it asks for the new text when `select` fires. */
function offer(prompt) {
  offered = prompt;
  trigger("select");
}

export const offeredPrompt = () => offered;

export async function copyLink(prompt) {
  const link = writeLink(prompt, settings.chosen());
  try {
    await navigator.clipboard.writeText(link);
    activity.textContent = "Link copied";
  } catch {
    banner.show(`The browser keeps its clipboard from this page. The link is ${link}`, "note");
  }
}
