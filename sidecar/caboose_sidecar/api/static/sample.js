// One text tag's latest value: a text or a table, verbatim.

import { html } from "./dom.js";
import { count } from "./format.js";

const MOST_ROWS = 100;
const MOST_CHARACTERS = 20_000;

function cut(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value);
  const more = text.length - MOST_CHARACTERS;
  return more > 0 ? `${text.slice(0, MOST_CHARACTERS)}… (${count(more)} more characters)` : text;
}

function table({ columns, rows }) {
  const row = (name, cells) => html("tr", {}, ...cells.map((cell) => html(name, {}, cut(cell))));
  return html(
    "table",
    {},
    rows.length > MOST_ROWS && html("caption", {}, `The first ${MOST_ROWS} of ${count(rows.length)} rows`),
    html("thead", {}, row("th", columns)),
    html("tbody", {}, ...rows.slice(0, MOST_ROWS).map((cells) => row("td", cells))),
  );
}

export function sample(title) {
  const readout = html("span", { class: "readout" });
  const body = html("div", { class: "sample", tabindex: 0, role: "group", "aria-label": title });
  const caption = html("div", { class: "caption" }, html("h3", { title }, title), readout);
  const card = html("article", { class: "card" }, caption, body);
  let shownTime;
  card.show = ({ steps: [step], times: [time], values: [value = ""] }) => {
    if (time === shownTime) return;
    shownTime = time;
    readout.textContent = step === undefined ? "" : `step ${count(step)}`;
    body.replaceChildren(typeof value === "string" ? html("pre", {}, cut(value)) : table(value));
  };
  return card;
}
