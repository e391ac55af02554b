// Whatever is cut says how much is left, on a button that doubles it.

import * as choices from "./choices.js";
import { button, html, keyed, refill } from "./dom.js";
import { count } from "./format.js";

const CARDS_AT_FIRST = 24;

// The parameter `more` names a list once for each time that it was doubled.
export const howMany = (name, atFirst) =>
  atFirst * 2 ** choices.all("more").filter((each) => each === name).length;

export const moreButton = (name, left, things) =>
  left > 0 &&
  button(
    `Show more ${things} (${count(left)} left)`,
    () => choices.choose({ more: [...choices.all("more"), name] }),
    {
      class: "more",
    },
  );

// Returns the keys that are shown, with their elements.
export function showSome(parent, name, keys, create) {
  const shown = keys.slice(0, howMany(name, CARDS_AT_FIRST));
  const parts = keyed(parent, ["list", "rest"], (part) => html("div", { class: part }));
  const left = keys.length - shown.length;
  refill(parts.get("rest"), left, () => [moreButton(name, left, "of these")]);
  return keyed(parts.get("list"), shown, create);
}
