// A line's look is a number, whose last digit is its colour and whose tens are its dashes.

import { html, svg } from "./dom.js";

export const COLOURS = 10;
export const GREY = 7;
export const LOOKS = 5 * COLOURS;

// A colour comes from the name, so it stays as others are chosen. Only a clash moves it.
export function looksOf(names) {
  const looks = new Map();
  for (const name of names) {
    const tens = looks.size - (looks.size % COLOURS);
    const taken = new Set(looks.values());
    let hash = [...name].reduce((sum, letter) => (sum * 31 + letter.codePointAt(0)) % 1_000_003, 0);
    while (taken.has(tens + (hash % COLOURS))) hash++;
    looks.set(name, tens + (hash % COLOURS));
  }
  return looks;
}

export const attributesOf = (look) => ({
  "data-colour": look % COLOURS,
  "data-dashes": Math.floor((look % LOOKS) / COLOURS),
});

export const swatch = (look) =>
  svg("svg", { class: "swatch", ...attributesOf(look) }, svg("path", { d: "M0 4H22" }));

export const legendItem = (name, look, ...more) =>
  html("li", {}, swatch(look), html("bdi", {}, name), ...more);

// From yellow for 0, over green, to violet for 1.
export function shade(share) {
  const stops = [
    [250, 230, 90],
    [35, 150, 140],
    [70, 20, 110],
  ];
  const [from, to] = stops.slice(share < 0.5 ? 0 : 1);
  const part = share < 0.5 ? 2 * share : 2 * share - 1;
  return `rgb(${from.map((each, place) => Math.round(each + part * (to[place] - each)))})`;
}
