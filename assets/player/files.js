// The buttons that save the trace in its three forms, and open another.

import { chromeTrace } from "./chrome-trace.js";
import { h } from "./dom.js";
import { standaloneHtml } from "./standalone.js";
import { finished, readFile } from "./trace.js";

function download(name, type, text) {
  const url = URL.createObjectURL(new Blob([text], { type }));
  h("a", { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

export function createFiles({ currentTrace, sources, open, complain }) {
  const saver = (name, title, file, type, write) => {
    async function onclick() {
      try {
        download(file, type, await write(finished(currentTrace())));
      } catch (error) {
        complain(error);
      }
    }
    return h("button.action.save", { type: "button", title, onclick }, name);
  };

  const picker = h("input", { type: "file", accept: ".json,application/json", hidden: "" });
  picker.addEventListener("change", async () => {
    const [file] = picker.files;
    if (file) await readFile(file).then((text) => open(text, { label: file.name, name: file.name }), complain);
    picker.value = "";
  });

  return h(
    ".files",
    {},
    saver("Save JSON", "The trace, which this page opens again", "draftrace.json", "application/json", (trace) =>
      JSON.stringify(trace),
    ),
    saver("Save HTML", "One file that replays offline", "draftrace.html", "text/html", async (trace) =>
      standaloneHtml(await sources(), trace),
    ),
    saver("Save Chrome trace", "Every pass, for Perfetto", "draftrace.chrome.json", "application/json", chromeTrace),
    h("button.action", { type: "button", onclick: () => picker.click() }, "Open trace"),
    picker,
  );
}
