// What both models thought of a token, on hover, on a tap, or with the arrow keys in a focused lane.

import { h, setChildren, setShare } from "./dom.js";
import { probability, visible } from "./format.js";
import { STATES } from "./methods.js";

const contents = new WeakMap();

/** Give an element a tooltip. `describe` returns its children, and runs only when it shows. */
export function inspectable(element, describe) {
  contents.set(element, describe);
  element.classList.add("inspectable");
  return element;
}

export const tipTitle = (text, note) => h("p.tip-title", {}, h("code", {}, visible(text)), h("span", {}, note));

function beliefColumn(model, { p, top }) {
  const rows = top
    .slice(0, 3)
    .map(([text, share]) =>
      setShare(h("li", {}, h("code", {}, visible(text)), h("span", {}, probability(share))), share),
    );
  return h(".belief", {}, h("p", {}, model, h("b", {}, probability(p))), h("ul", {}, rows));
}

export function describeToken(token, state = token.state) {
  const checked = state !== "ghost";
  return [
    tipTitle(token.text, `${STATES[state].name} · id ${token.id}`),
    h("p.note", {}, STATES[state].meaning),
    h(
      ".beliefs",
      {},
      token.draft && beliefColumn("Draft", token.draft),
      checked && beliefColumn("Target", token.target),
    ),
    checked && token.margin !== null && h("p.note", {}, `The target's best token led by a margin of ${token.margin}.`),
  ];
}

export function createTooltip(root) {
  const element = h(".tip", { role: "status", hidden: "" });
  let subject = null;

  function show(item) {
    subject?.classList.remove("inspected");
    subject = item;
    element.hidden = !item;
    if (!item) return;
    item.classList.add("inspected");
    setChildren(element, contents.get(item)());
    const [box, frame] = [item.getBoundingClientRect(), root.getBoundingClientRect()];
    const { offsetWidth: width, offsetHeight: height } = element;
    const top = box.bottom + height + 12 > innerHeight ? box.top - height - 8 : box.bottom + 8;
    element.style.left = `${Math.max(0, Math.min(box.left - frame.left - 16, frame.width - width))}px`;
    element.style.top = `${top - frame.top}px`;
  }

  function move(group, choose) {
    const items = [...group.querySelectorAll(".inspectable")].filter((item) => item.checkVisibility());
    const item = items[Math.max(0, Math.min(items.length - 1, choose(items.indexOf(subject), items.length)))];
    item?.scrollIntoView({ block: "nearest" });
    show(item);
  }

  const moves = {
    ArrowLeft: (at, length) => (at < 0 ? length : at) - 1,
    ArrowRight: (at) => at + 1,
    Home: () => 0,
    End: (_, length) => length - 1,
  };

  const point = ({ target }) => show(target.closest(".inspectable"));
  root.addEventListener("pointerover", point);
  root.addEventListener("click", point);
  root.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && show(null));
  root.addEventListener("focusout", () => subject?.matches(":hover") || show(null));
  root.addEventListener(
    "focusin",
    ({ target }) => target.matches(".inspects:focus-visible") && move(target, moves.End),
  );
  root.addEventListener("keydown", (event) => {
    if (event.key === "Escape") show(null);
    if (!event.target.matches(".inspects") || !moves[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    move(event.target, moves[event.key]);
  });

  return { element, draw: () => subject && !subject.isConnected && show(null) };
}
