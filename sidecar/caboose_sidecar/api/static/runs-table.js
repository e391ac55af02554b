// The table of runs. Only the rows in view exist, so its cost does not grow with their number.

import * as choices from "./choices.js";
import { byId, html, keyed, refill, setText } from "./dom.js";
import { ago, count, duration, number, setting } from "./format.js";

const ROW_HEIGHT = 30;
const ROWS_IN_VIEW = 12;
const SPARE_ROWS = 8;
const MOST_SETTINGS = 20;
const WAYS = { min: "lowest", max: "highest", last: "last", mean: "mean of the end" };
export const MOST_CHOSEN = 20;

const scroller = byId("runs").querySelector(".scroller");
const table = scroller.querySelector("table");
let shown = { rows: [], columns: [], chosen: [], colours: new Map(), results: [] };

export const isAlive = (run) => ["running", "stalled"].includes(run.state);
export const badge = (state) => html("span", { class: "badge", "data-state": state }, state);

export function resultOf(text) {
  const [, tag, way] = text.match(/^(.*?)(?::(min|max|last|mean))?$/s);
  return { tag, way: way ?? "last", text };
}

function* flattened(settings, prefix = "") {
  for (const [key, value] of Object.entries(settings)) {
    if (value && Object.getPrototypeOf(value) === Object.prototype)
      yield* flattened(value, `${prefix}${key}.`);
    else yield [prefix + key, value];
  }
}

// By the key that the daemon gives it.
function settingOf({ config, labels }, key) {
  for (const settings of [labels, config, { config, labels }])
    for (const [each, value] of flattened(settings)) if (each === key) return value;
}

function columnsOf(differing, results) {
  const summary = (run, tag) => (Object.hasOwn(run.summary ?? {}, tag) ? run.summary[tag] : {});
  return [
    { id: "name", title: "Run", value: (run) => run.name },
    { id: "state", title: "State", value: (run) => run.state },
    { id: "step", title: "Step", value: (run) => run.step, text: count },
    { id: "left", title: "Time left", value: (run) => run.eta_seconds, text: duration },
    ...results.map((result) => ({
      id: `tag:${result.tag}`,
      title: result.tag,
      result,
      value: (run) => summary(run, result.tag)[result.way],
      text: (value) => number(Number(value)),
    })),
    ...differing.slice(0, MOST_SETTINGS).map((key) => ({
      id: `config:${key}`,
      title: key,
      value: (run) => settingOf(run, key),
      text: setting,
    })),
    { id: "seen", title: "Last seen", value: (run) => run.last_seen, text: ago },
  ];
}

const collator = new Intl.Collator("en", { numeric: true });

// What is missing or NaN comes last in both directions. Live runs go by name, as their times change.
function sorted(runs, columns) {
  const [, down, id] = (choices.one("sort") ?? "").match(/^(-?)(.*)$/s);
  const column = columns.find((each) => each.id === id);
  const byAge = (a, b) =>
    isAlive(b) - isAlive(a) || (isAlive(a) ? collator.compare(a.name, b.name) : b.last_seen - a.last_seen);
  if (!column) return runs.toSorted(byAge);
  const keyOf = (value) => (column.result ? Number(value ?? NaN) : (value ?? NaN));
  const keys = new Map(runs.map((run) => [run, keyOf(column.value(run))]));
  return runs.toSorted((one, other) => {
    const [a, b] = [keys.get(one), keys.get(other)];
    const order =
      typeof a === "number" && typeof b === "number" ? a - b : collator.compare(setting(a), setting(b));
    return Number.isNaN(a) - Number.isNaN(b) || (down ? -order : order) || byAge(one, other);
  });
}

function changeResult(old, next) {
  const texts = shown.results.flatMap((each) => (each.tag === old?.tag ? (next ?? []) : each.text));
  const all = old ? texts : [...texts, next];
  choices.choose({ column: all.length ? all : "" });
}

function headerCell({ id, title, result }) {
  const button = html("button", { type: "button" }, title);
  button.addEventListener("click", () => {
    const { way, best } = shown.results.find(({ tag }) => tag === result?.tag) ?? {};
    const [first, second] =
      (["min", "max"].includes(way) ? way : best) === "max" ? [`-${id}`, id] : [id, `-${id}`];
    choices.choose({ sort: choices.one("sort") === first ? second : first });
  });
  if (!result) return html("th", {}, button);
  const options = Object.entries({ ...WAYS, "": "remove" }).map(([value, label]) =>
    html("option", { value }, label),
  );
  const ways = html("select", { "aria-label": `Which value of ${title}` }, ...options);
  ways.addEventListener("change", () =>
    changeResult(result, ways.value ? `${result.tag}:${ways.value}` : null),
  );
  return html("th", {}, button, ways);
}

const chooseRuns = (names) => choices.choose({ run: names.length ? names.slice(-MOST_CHOSEN) : "" });

function allBox() {
  const box = html("input", { type: "checkbox", "aria-label": `Draw the first ${MOST_CHOSEN} runs` });
  box.addEventListener("change", () =>
    chooseRuns(box.checked ? shown.rows.slice(0, MOST_CHOSEN).map((run) => run.name) : []),
  );
  return html("th", {}, box);
}

function row(name) {
  const box = html("input", { type: "checkbox", "aria-label": `Draw ${name}` });
  box.addEventListener("change", () => chooseRuns(choices.toggled(shown.chosen, name, box.checked)));
  const link = html("a", { title: name }, html("bdi", {}, name));
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choices.choose({ run: name, zoom: null, at: null }, { newEntry: true });
  });
  return html("tr", {}, html("td", {}, box), html("td", {}, link), html("td", {}, badge("")));
}

function fillRow(element, run) {
  const [box, link, state] = [...element.children].map((cell) => cell.firstChild);
  box.checked = shown.chosen.includes(run.name);
  box.dataset.colour = shown.colours.get(run.name) ?? "";
  link.href = choices.urlWith({ run: run.name, zoom: null, at: null });
  setText(state, (state.dataset.state = run.state));
  const values = shown.columns.slice(2).map((column) => [column.value(run) ?? null, column.text]);
  while (element.children.length > 3 + values.length) element.lastChild.remove();
  values.forEach(([value, text], place) => {
    const cell = element.children[3 + place] ?? element.appendChild(html("td"));
    setText(cell, value === null ? "" : text(value));
    cell.title = value === null ? "" : setting(value);
  });
}

function showRows() {
  const top = Math.min(Math.floor(scroller.scrollTop / ROW_HEIGHT), shown.rows.length - ROWS_IN_VIEW);
  const first = Math.max(top - SPARE_ROWS, 0);
  const runs = shown.rows.slice(first, first + ROWS_IN_VIEW + 2 * SPARE_ROWS);
  const rows = keyed(
    table.tBodies[0],
    runs.map((run) => run.name),
    row,
  );
  for (const run of runs) fillRow(rows.get(run.name), run);
  table.style.marginTop = `${first * ROW_HEIGHT}px`;
  table.style.marginBottom = `${(shown.rows.length - first - runs.length) * ROW_HEIGHT}px`;
}

// `listed` and `filtered` are the daemon's answers for all runs and, if there is a filter, for that.
export function showRuns(runs, listed, filtered, { chosen, colours, results }) {
  const names = new Set(filtered?.runs.map((run) => run.name));
  const kept = filtered ? runs.filter((run) => names.has(run.name)) : runs;
  for (const each of results) each.best = listed.columns.find(({ tag }) => tag === each.tag)?.best;
  const columns = columnsOf((filtered ?? listed).differing, results);
  shown = { rows: sorted(kept, columns), columns, chosen, colours, results };
  setText(byId("runs-title"), `Runs (${filtered ? `${count(kept.length)} of ` : ""}${count(runs.length)})`);
  byId("refusal").hidden = !filtered?.refusal;
  setText(byId("refusal"), filtered?.refusal ?? "");
  const header = keyed(table.tHead, ["row"], () => html("tr")).get("row");
  const cells = keyed(header, ["", ...columns.map(({ id }) => id)], (id, place) =>
    id ? headerCell(columns[place - 1]) : allBox(),
  );
  cells.get("").firstChild.checked =
    kept.length > 0 && shown.rows.slice(0, MOST_CHOSEN).every((run) => chosen.includes(run.name));
  for (const { id, result } of columns) {
    cells.get(id).ariaSort = { [id]: "ascending", [`-${id}`]: "descending" }[choices.one("sort")] ?? null;
    if (result) cells.get(id).lastChild.value = result.way;
  }
  showRows();
}

export function offerColumns(tags) {
  refill(byId("tag-names"), tags.slice(0, 500), () =>
    tags.slice(0, 500).map((value) => html("option", { value })),
  );
}

byId("new-column").addEventListener("change", ({ target }) => {
  const added = resultOf(target.value.trim());
  if (added.tag)
    changeResult(
      shown.results.find(({ tag }) => tag === added.tag),
      added.text,
    );
  target.value = "";
});
scroller.addEventListener("scroll", showRows);
choices.bind(byId("filter"));
