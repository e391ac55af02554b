// How a text, a table, an image and a sound are shown.

import { addressOf } from "./api.js";
import { button, byId, html } from "./dom.js";
import { setting, shortSetting } from "./format.js";
import { howMany, moreButton } from "./more.js";

const ROWS_AT_FIRST = 100;
const CHARACTERS_AT_FIRST = 20_000;
const LEAST_IMAGE_WIDTH = 128;
const IMAGE_HEIGHT = 300;
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}]/gu;

// A browser goes by each line's first letter, which misleads it if Arabic begins with a Latin word.
function words(name, text, attributes = {}) {
  const isRightToLeft = 2 * text.match(RIGHT_TO_LEFT)?.length > text.match(/\p{L}/gu)?.length;
  return html(name, { dir: isRightToLeft ? "rtl" : "auto", ...attributes }, text);
}

// `list` is the name under which the reader asks for more.
function cut(name, text, list, attributes) {
  const most = howMany(`characters:${list}`, CHARACTERS_AT_FIRST);
  const element = words(name, text.slice(0, most), attributes);
  if (text.length > most)
    element.append("… ", moreButton(`characters:${list}`, text.length - most, "characters"));
  return element;
}

function table({ columns, rows }, list) {
  const cell = (name, value) => {
    const text = shortSetting(value);
    const kind =
      typeof value === "number" ? { title: setting(value) } : text.length > 30 ? { class: "long" } : {};
    return cut(name, text, list, kind);
  };
  const row = (name, values) => html("tr", {}, ...values.map((value) => cell(name, value)));
  const shown = rows.slice(0, howMany(`rows:${list}`, ROWS_AT_FIRST));
  return html(
    "table",
    {},
    html("caption", {}, moreButton(`rows:${list}`, rows.length - shown.length, "rows")),
    html("thead", {}, row("th", columns)),
    html("tbody", {}, ...shown.map((values) => row("td", values))),
  );
}

function image({ url, caption, width, height }) {
  // Only a small picture is shown as its pixels. Shrinking a large one that way drops its thin lines.
  const kind = width <= LEAST_IMAGE_WIDTH ? "pixels" : "";
  const picture = (scale = 1) =>
    html("img", {
      src: addressOf(url),
      alt: caption,
      class: kind,
      width: scale * width,
      height: scale * height,
    });
  const enlarge = () => {
    byId("enlarged").replaceChildren(picture());
    byId("enlarged").showModal();
  };
  return html(
    "figure",
    {},
    button(picture(Math.min(IMAGE_HEIGHT / height, 1)), enlarge, { "aria-label": `Enlarge ${caption}` }),
    words("figcaption", caption),
  );
}

const sound = ({ url, caption }) =>
  html(
    "figure",
    {},
    html("audio", { src: addressOf(url), controls: "", preload: "metadata" }),
    words("figcaption", caption),
  );

export const BODIES = {
  text: (value, list) => (typeof value === "string" ? cut("pre", value, list) : table(value, list)),
  images: image,
  audio: sound,
};

byId("enlarged").addEventListener("click", () => byId("enlarged").close());
