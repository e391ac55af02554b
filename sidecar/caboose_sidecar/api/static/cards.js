// Cards in folders by their tags' prefixes. A folder has a few cards at first, and a closed one has none.

import * as choices from "./choices.js";
import { html, setText } from "./dom.js";
import { count } from "./format.js";
import { showSome } from "./more.js";

function folder(name, title, isOpenByDefault) {
  const details = html(
    "details",
    { class: "folder" },
    html("summary", {}, html("bdi", {}, title), html("small")),
    html("div", { class: "cards" }),
  );
  details.showOpen = choices.bindOpen(details, name, () => isOpenByDefault(title));
  return details;
}

// `folders` maps titles to the cards' keys. Returns the keys with their cards.
export function showFolders(parent, name, folders, createCard, isOpenByDefault) {
  const elements = showSome(parent, name, [...folders.keys()], (title) =>
    folder(`${name}:${title}`, title, isOpenByDefault),
  );
  return [...elements].flatMap(([title, details]) => {
    setText(details.querySelector("small"), count(folders.get(title).length));
    return [
      ...showSome(
        details.lastChild,
        `${name}:${title}`,
        details.showOpen() ? folders.get(title) : [],
        createCard,
      ),
    ];
  });
}
