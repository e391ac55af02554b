// Cards in groups by their tags' prefixes. A group has a few cards at first, and a closed one has none.

import * as choices from "./choices.js";
import { html, keyed, setText } from "./dom.js";
import { count } from "./format.js";

const AT_FIRST = 24;

// The parameter `more` names a list once for each time that it was doubled.
export function showSome(parent, name, keys, create) {
  const doublings = new URLSearchParams(location.search).getAll("more");
  const shown = keys.slice(0, AT_FIRST * 2 ** doublings.filter((each) => each === name).length);
  const parts = keyed(parent, ["list", "more"], (part) => {
    if (part === "list") return html("div", { class: "list" });
    const button = html("button", { type: "button", class: "more" });
    button.addEventListener("click", () =>
      choices.choose({ more: [...new URLSearchParams(location.search).getAll("more"), name] }),
    );
    return button;
  });
  parts.get("more").hidden = shown.length === keys.length;
  setText(parts.get("more"), `Show more (${count(keys.length - shown.length)} left)`);
  return keyed(parts.get("list"), shown, create);
}

function group(name, title, isOpenByDefault) {
  const details = html(
    "details",
    { class: "group" },
    html("summary", {}, html("bdi", {}, title), html("small")),
    html("div", { class: "cards" }),
  );
  details.showOpen = choices.bindOpen(details, name, () => isOpenByDefault(title));
  return details;
}

// `groups` maps titles to tags. Returns the tags with their cards.
export function showGroups(parent, name, groups, createCard, isOpenByDefault) {
  const elements = showSome(parent, name, [...groups.keys()], (title) =>
    group(`${name}:${title}`, title, isOpenByDefault),
  );
  return [...elements].flatMap(([title, details]) => {
    setText(details.querySelector("small"), count(groups.get(title).length));
    return [
      ...showSome(
        details.lastChild,
        `${name}:${title}`,
        details.showOpen() ? groups.get(title) : [],
        createCard,
      ),
    ];
  });
}
