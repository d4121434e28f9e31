// What waits behind one control each. A drawer's content is built when it opens, and costs nothing until then.

/** @import { Part } from "./board.js" */
import { h, setChildren } from "../dom.js";

/** @type {(drawers: [name: string, create: () => Part][], redraw: () => void) => Part} */
export function createDrawers(drawers, redraw) {
  const content = h(".drawer");
  /** @type {Part | null} */
  let open = null;

  const buttons = drawers.map(([name, create]) => {
    const button = h("button.action", { type: "button", "aria-expanded": "false" }, name);
    button.addEventListener("click", () => {
      const opening = button.ariaExpanded === "false";
      for (const each of buttons) each.ariaExpanded = String(opening && each === button);
      open?.dispose?.();
      open = opening ? create() : null;
      setChildren(content, open?.element);
      open?.refresh?.();
      redraw();
      content.firstElementChild?.firstElementChild?.scrollIntoView({ block: "nearest" });
    });
    return button;
  });

  return {
    element: h(".tools", {}, h(".drawer-buttons", {}, buttons), content),
    refresh: () => open?.refresh?.(),
    draw: (frame) => open?.draw?.(frame),
    dispose: () => open?.dispose?.(),
  };
}
