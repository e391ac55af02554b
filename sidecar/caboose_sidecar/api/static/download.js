// Saves a chart as a picture that stands alone, or as a table of its points.

import { html, svg } from "./dom.js";
import { tagOfAxis } from "./tags.js";

const STYLES = ["fill", "fill-opacity", "stroke", "stroke-opacity", "stroke-width", "stroke-dasharray"];
const TEXT_STYLES = ["fill", "font-size", "text-anchor"];
const LINE_HEIGHT = 18;
const CHARACTER_WIDTH = 6.5;

function pictureOf(chart) {
  const { width, height } = chart.picture.getBoundingClientRect();
  const [copy, { color, backgroundColor }] = [chart.picture.cloneNode(true), getComputedStyle(chart)];
  const originals = chart.picture.querySelectorAll("path, circle, text");
  copy.querySelectorAll("path, circle, text").forEach((each, place) => {
    const style = getComputedStyle(originals[place]);
    for (const name of each.tagName === "text" ? TEXT_STYLES : STYLES)
      each.setAttribute(name, style.getPropertyValue(name));
  });
  for (const each of copy.querySelectorAll(".cursor, .band")) each.remove();
  const text = (x, y, words, more) => svg("text", { x, y, fill: color, "font-size": 12, ...more }, words);
  const rows = [];
  const addRow = (partsAt) => rows.push(...partsAt(height + 40 + LINE_HEIGHT * rows.filter(isText).length));
  const isText = (each) => each.tagName === "text";
  copy.querySelectorAll(".line").forEach((line, place) => {
    const { label } = chart.lines[place];
    const sample = (y) => svg("path", { ...attributesIn(line), d: `M10 ${y - 4}h22` });
    if (label) addRow((y) => [sample(y), text(38, y, label)]);
  });
  const { axis, notes } = chart.view;
  const wrapped = new RegExp(`.{1,${Math.floor(width / CHARACTER_WIDTH)}}(?:\\s|$)|\\S+`, "g");
  for (const note of tagOfAxis(axis) ? notes : [`Drawn against the ${axis}`, ...notes])
    for (const part of note.match(wrapped)) addRow((y) => [text(10, y, part)]);
  const whole = svg(
    "svg",
    { width, height: height + 32 + LINE_HEIGHT * rows.filter(isText).length, "font-family": "sans-serif" },
    svg("rect", { width: "100%", height: "100%", fill: backgroundColor }),
    text(10, 16, chart.heading, { "font-weight": "bold" }),
    svg("g", { transform: "translate(0 22)" }, ...copy.childNodes),
    ...rows,
  );
  // XML has no form for most control characters.
  return new XMLSerializer().serializeToString(whole).replace(/[^\P{Cc}\n\t]/gu, "\ufffd");
}

const attributesIn = (element) =>
  Object.fromEntries(STYLES.map((name) => [name, element.getAttribute(name)]));

// A spreadsheet would run a text that starts like a formula.
const cell = (value) =>
  typeof value === "string"
    ? `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`
    : String(value ?? "");

function tableOf({ lines, axis }) {
  const rows = lines.flatMap(({ names, points, faint }) => {
    const means = faint?.length === points.length ? points : null;
    const finite = new Map(points.map(({ step, value }) => [step, value]));
    return (faint ?? points).map(({ step, x, value, columns }, place) => ({
      ...names,
      step,
      ...(axis !== "step" && { x }),
      value,
      ...(faint && { smoothed: means ? means[place].value : finite.get(step) }),
      ...columns,
    }));
  });
  const header = Object.keys(rows.reduce((all, row) => Object.assign(all, row), {}));
  const texts = rows.map((row) => header.map((name) => cell(row[name])));
  return [header, ...texts].map((row) => `${row}\r\n`).join("");
}

export async function save(chart, format) {
  const drawing = format === "CSV" && (await chart.allPoints());
  const isThinned = drawing?.lines?.some(({ count, points, faint }) => count > (faint ?? points).length);
  if (format === "CSV" && !drawing) return;
  const content = drawing ? tableOf(drawing) : pictureOf(chart);
  const href = URL.createObjectURL(new Blob([content], { type: drawing ? "text/csv" : "image/svg+xml" }));
  const name = chart.heading.replace(/[^\p{L}\p{N}]+/gu, "-").slice(0, 100);
  html("a", { href, download: `${name}${isThinned ? "-thinned" : ""}.${format.toLowerCase()}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
