// A chart's card: its plot, what stands at the cursor, its notes and its buttons.

import * as choices from "./choices.js";
import { attributesOf, legendItem } from "./colours.js";
import { button, html, refill, setText, styled, svg } from "./dom.js";
import { listen } from "./gestures.js";
import { least, Plot } from "./plot.js";
import { readout, valuesAt } from "./reading.js";
import { tagOfAxis } from "./tags.js";
import { rangeOn, valuesOf, zoomTo } from "./zoom.js";

class Chart extends HTMLElement {
  view = { lines: [] };
  plot = null;
  reading = null; // the line and the point at the cursor
  picture = svg("svg", { class: "plot", tabindex: 0, role: "img" });
  band = svg("path", { class: "band" });
  allPoints = async () => this.#drawing; // for a download
  #drawing;
  #settings;
  #key;
  #readout = html("p", { class: "readout" });
  #values = html("table", { class: "values", hidden: "" });
  #note = html("p", { class: "note" });
  #legend = html("ul", { class: "legend" });
  #cursor = svg("g", { class: "cursor" });
  #enlarge;
  #resizes = new ResizeObserver(() => this.#draw());

  // `key` stands for it in the URL.
  constructor(key, title, ...buttons) {
    super();
    [this.#key, this.heading, this.className] = [key, title, "card"];
    const about = (verb) => ({ "aria-label": `${verb} ${title}` });
    const save = (format) =>
      button(format, async () => (await import("./download.js")).save(this, format), about(`${format} of`));
    const toggle = () => choices.choose({ big: choices.one("big") === key ? null : key }, { newEntry: true });
    this.#enlarge = button("", toggle);
    const tools = html("span", { class: "tools" }, save("SVG"), save("CSV"), ...buttons, this.#enlarge);
    this.picture.ariaLabel = `Chart of ${title}. The arrow keys read its points, and + and - zoom.`;
    const caption = html("div", { class: "caption" }, html("h3", {}, title), tools);
    this.append(caption, this.picture, this.#readout, this.#legend, this.#note, this.#values);
    listen(this.picture, this);
    this.picture.addEventListener("focus", () => (this.#readout.ariaLive = "polite"));
    this.picture.addEventListener("blur", () => (this.#readout.ariaLive = null));
  }

  connectedCallback() {
    this.#resizes.observe(this.picture);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  get lines() {
    return this.view.lines;
  }

  zoom(x, y) {
    zoomTo(this.#key, this.view.axis, x, y);
  }

  // `drawing` has the `lines` on its `axis` and `notes` about them, and is null while they load.
  // Each of the `marks` has a `run`, a `step`, a `kind` and a `text`.
  show(drawing, marks = [], { logX = false, logY = false } = {}) {
    const { axis = "step", isHeatMap = false } = drawing ?? {};
    if (isHeatMap) logX = logY = false;
    const view = { marks, axis, isHeatMap, logX, logY, xRange: rangeOn(axis), yRange: valuesOf(this.#key) };
    const isBig = choices.one("big") === this.#key;
    const settings = JSON.stringify([view, isBig]);
    if (drawing === this.#drawing && settings === this.#settings) return;
    [this.#drawing, this.#settings] = [drawing, settings];
    const given = drawing?.lines ?? [];
    // With no finite value there is nothing to smooth.
    const lines = given
      .map((line) =>
        line.points.length || !line.faint ? line : { ...line, points: line.faint, faint: null },
      )
      .filter((line) => line.points.length);
    const points = lines.flatMap((line) => line.faint ?? line.points);
    const notes = [
      drawing && !points.length && "No points",
      ...(drawing?.notes ?? []),
      points.length && tagOfAxis(axis) && `Drawn against ${tagOfAxis(axis)}`,
      logY && points.some(({ value }) => value <= 0) && "Values up to 0 are left out",
      logX && points.some(({ x }) => x <= 0) && "The axis leaves out 0",
    ].filter(Boolean);
    this.view = { ...view, lines, notes };
    setText(this.#note, (this.#note.title = notes.join(". ")));
    const named = lines.length > 1 && !isHeatMap && (isBig || drawing.hasOwnLegend) ? lines : [];
    const legend = named.map(({ label, look }) => [label, look]);
    refill(this.#legend, legend, () => legend.map((item) => legendItem(...item)));
    this.#setBig(isBig);
    this.#draw();
  }

  #setBig(isBig) {
    setText(this.#enlarge, isBig ? "Shrink" : "Enlarge");
    this.#enlarge.ariaLabel = `${this.#enlarge.textContent} ${this.heading}`;
    if (isBig !== this.classList.contains("big")) {
      this.classList.toggle("big");
      this.scrollIntoView({ block: isBig ? "end" : "nearest" });
    }
  }

  #draw() {
    const { width, height } = this.picture.getBoundingClientRect();
    this.plot = width && this.lines.length ? new Plot(this.view, width, height) : null;
    this.picture.replaceChildren(...(this.plot ? [...this.plot.shapes(), this.band, this.#cursor] : []));
    // The cursor stays at its point when new ones come.
    const { line: old, point: at } = this.reading ?? {};
    const line = old && this.lines.find(({ label }) => label === old.label);
    const distance = ({ x, value }) => Math.abs(x - at.x) + (value === at.value ? 0 : Number.MIN_VALUE);
    this.read(line && { line, point: least(line.points, distance) });
  }

  // With no reading it gives the first line's last point, and no cursor.
  read(reading) {
    const { plot, lines } = this;
    const { axis, isHeatMap } = this.view;
    this.reading = (plot && reading) || null;
    this.#cursor.replaceChildren();
    this.#values.hidden = !this.reading || lines.length < 2 || isHeatMap;
    if (!plot) return setText(this.#readout, "");
    const { line, point } = reading ?? { line: lines[0], point: lines[0].points.at(-1) };
    this.#readout.replaceChildren(...readout(line, point, axis, Boolean(reading)).filter(Boolean));
    if (!reading || !plot.hasPlace(point)) return;
    const [x, y] = [plot.x(point.x), plot.yOf(line, point)];
    this.#cursor.append(svg("path", { d: `M${x} ${plot.top}V${plot.bottom}` }));
    if (plot.top <= y && y <= plot.bottom)
      this.#cursor.append(svg("circle", { cx: x, cy: y, r: 3.5, ...attributesOf(line.look) }));
    if (this.#values.hidden) return;
    this.#values.replaceChildren(...valuesAt(lines, line, point, axis));
    this.#placeValues(x);
  }

  // Beside the cursor in a large chart, and else under the plot. It stays inside the window.
  #placeValues(x) {
    const [card, plot, own] = [this, this.picture, this.#values].map((each) => each.getBoundingClientRect());
    const isBig = this.classList.contains("big");
    const beside = plot.left + (x > plot.width / 2 ? x - own.width - 16 : x + 16);
    const below = this.#readout.getBoundingClientRect().bottom + 2;
    const outside = below + own.height < innerHeight ? below : plot.top - own.height;
    const left = Math.min(isBig ? beside : plot.left, document.documentElement.clientWidth - own.width);
    const top = Math.max(isBig ? plot.top : outside, 0);
    styled(this.#values, { left: `${Math.max(left, 0) - card.left}px`, top: `${top - card.top}px` });
  }
}

customElements.define("scalar-chart", Chart);

export const chart = (key, title, ...buttons) => new Chart(key, title, ...buttons);
