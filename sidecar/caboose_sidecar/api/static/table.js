// The table of runs or groups. Only the rows in view exist, so its cost does not grow with their number.
//
// A row has an `id`, a `name`, a `look` if it is drawn, the `changes` that its link makes, and `tick(isOn)`.
// A column has an `id`, a `title`, `value(row)` and `text(value, row)`. One of a `result` knows what is `best`.

import * as choices from "./choices.js";
import { COLOURS, LOOKS } from "./colours.js";
import { button, byId, html, keyed, setText } from "./dom.js";
import { naturally, setting } from "./format.js";

const ROW_HEIGHT = 30;
const ROWS_IN_VIEW = 12;
const SPARE_ROWS = 8;
const WAYS = { min: "lowest", max: "highest", last: "last", mean: "mean of the end" };

const scroller = byId("runs").querySelector(".scroller");
const table = scroller.querySelector("table");
let shown = { rows: [], columns: [] };

// What is missing or NaN comes last in both directions.
function sorted(rows, columns) {
  const [, down, id] = (choices.one("sort") ?? "").match(/^(-?)(.*)$/s);
  const column = columns.find((each) => each.id === id);
  if (!column) return rows;
  const keyOf = (value) => (column.result ? Number(value ?? NaN) : (value ?? NaN));
  const keys = new Map(rows.map((row) => [row, keyOf(column.value(row))]));
  return rows.toSorted((one, other) => {
    const [a, b] = [keys.get(one), keys.get(other)];
    const order = typeof a === "number" && typeof b === "number" ? a - b : naturally(setting(a), setting(b));
    return Number.isNaN(a) - Number.isNaN(b) || (down ? -order : order) || 0;
  });
}

// `next` takes the place of the result in that column, or with no column comes last. Null removes it.
export function changeResult(id, next) {
  const texts = shown.columns
    .filter(({ result }) => result)
    .map((each) => (each.id === id ? next : each.result.text));
  const all = [...new Set([...texts, !id && next])].filter(Boolean);
  choices.choose({ column: all.length ? all : "" });
}

function headerCell({ id, title, result }) {
  const sort = button(
    title,
    () => {
      const [first, second] =
        shown.columns.find((each) => each.id === id).best === "max" ? [`-${id}`, id] : [id, `-${id}`];
      choices.choose({ sort: choices.one("sort") === first ? second : first });
    },
    { class: "sort", title },
  );
  if (!result) return html("th", {}, sort);
  const options = Object.entries(WAYS).map(([value, label]) => html("option", { value }, label));
  const ways = html("select", { "aria-label": `Which value of ${title}` }, ...options);
  ways.addEventListener("change", () => changeResult(id, `${result.tag}:${ways.value}`));
  const remove = button("×", () => changeResult(id, null), { "aria-label": `Remove the column ${title}` });
  return html("th", {}, sort, html("span", {}, ways, remove));
}

function allBox() {
  const box = html("input", { type: "checkbox", "aria-label": "Draw all" });
  box.addEventListener("change", () => shown.tickAll(box.checked ? shown.rows : []));
  return html("th", {}, box);
}

function rowElement(id) {
  const row = () => shown.rows.find((each) => each.id === id);
  const { name } = row();
  const box = html("input", { type: "checkbox", "aria-label": `Draw ${name}` });
  box.addEventListener("change", () => row().tick(box.checked));
  const link = choices.follow(html("a", { title: name }, html("bdi", {}, name)), () => row().changes);
  return html("tr", {}, html("td", {}, box), html("td", {}, link));
}

function fillRow(element, row) {
  const box = element.firstChild.firstChild;
  box.checked = row.look !== undefined;
  box.dataset.colour = row.look % COLOURS;
  const columns = shown.columns.slice(1);
  while (element.children.length > 2 + columns.length) element.lastChild.remove();
  columns.forEach(({ id, value: valueOf, text }, place) => {
    const cell = element.children[2 + place] ?? element.appendChild(html("td", {}, html("bdi")));
    const value = valueOf(row) ?? null;
    setText(cell.firstChild, value === null ? "" : text(value, row));
    cell.title = value === null ? "" : setting(value);
    cell.firstChild.className = id === "state" ? "badge" : "";
    cell.firstChild.dataset.state = id === "state" ? value : "";
  });
}

function showRows() {
  const top = Math.min(Math.floor(scroller.scrollTop / ROW_HEIGHT), shown.rows.length - ROWS_IN_VIEW);
  const first = Math.max(top - SPARE_ROWS, 0);
  const rows = shown.rows.slice(first, first + ROWS_IN_VIEW + 2 * SPARE_ROWS);
  const elements = keyed(
    table.tBodies[0],
    rows.map(({ id }) => id),
    rowElement,
  );
  for (const row of rows) fillRow(elements.get(row.id), row);
  table.style.marginTop = `${first * ROW_HEIGHT}px`;
  table.style.marginBottom = `${(shown.rows.length - first - rows.length) * ROW_HEIGHT}px`;
}

// The first column is that of the names. `tickAll` gets the rows to draw.
export function showTable(rows, columns, tickAll) {
  const order = ["sort", "filter", "group"].map(choices.all).join();
  if (order !== shown.order) scroller.scrollTop = 0;
  shown = { rows: sorted(rows, columns), columns, tickAll, order };
  const header = keyed(table.tHead, ["row"], () => html("tr")).get("row");
  const keys = columns.map(({ id, title }) => `${id} ${title}`);
  const cells = keyed(header, ["", ...keys], (key, place) =>
    key ? headerCell(columns[place - 1]) : allBox(),
  );
  cells.get("").firstChild.checked =
    rows.length > 0 && (rows.every(isDrawn) || rows.filter(isDrawn).length >= LOOKS);
  columns.forEach(({ id, result }, place) => {
    const cell = cells.get(keys[place]);
    cell.ariaSort = { [id]: "ascending", [`-${id}`]: "descending" }[choices.one("sort")] ?? null;
    if (result) cell.querySelector("select").value = result.way;
  });
  showRows();
}

const isDrawn = ({ look }) => look !== undefined;

// The start of each column of a result. A tag's second column has its number in its id.
export const resultColumns = (results) =>
  results.map((result, place) => {
    const before = results.slice(0, place).filter(({ tag }) => tag === result.tag).length;
    return { id: `tag${before ? before + 1 : ""}:${result.tag}`, title: result.tag, result };
  });

scroller.addEventListener("scroll", showRows);
