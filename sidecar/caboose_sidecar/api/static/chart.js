// Draws one tag's lines. The pointer or the keys read single points, and zoom.

import { html, setText, svg } from "./dom.js";
import { count, duration, number } from "./format.js";
import { linear, logarithmic } from "./scale.js";
import { tagOfAxis } from "./tags.js";

const MARGIN = { top: 10, right: 14, bottom: 22 };
const LABEL_CHARACTER_WIDTH = 7;
const LEAST_DRAG = 6;

// With as few digits as tell them apart.
function labels(ticks) {
  for (let digits = 3; ; digits++) {
    const texts = ticks.map((tick) => number(tick, digits));
    if (new Set(texts).size === ticks.length || digits === 17) return texts;
  }
}

const stepLabel = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 15 });
const least = (items, measure) =>
  items.reduce((best, each) => (measure(each) < measure(best) ? each : best), items[0]);

class Chart extends HTMLElement {
  #view = { lines: [], marks: [] };
  #reading = null; // the label and step under the cursor
  #dragFrom = null;
  #x;
  #y;
  #readout = html("p", { class: "readout" });
  #note = html("p", { class: "note" });
  #plot = svg("svg", { tabindex: 0, role: "img" });
  #cursor = svg("g", { class: "cursor" });
  #band = svg("rect", { class: "band", y: 0, height: "100%" });
  #resizes = new ResizeObserver(() => this.#draw());
  #zoom;

  // `zoom` takes the first and the last step to show, or null for all.
  constructor(title, button, zoom) {
    super();
    this.#zoom = zoom;
    this.className = "card";
    this.#plot.setAttribute(
      "aria-label",
      `Chart of ${title}. The arrow keys read its points, and + and - zoom.`,
    );
    this.append(
      html("div", { class: "caption" }, html("h3", {}, title), button),
      this.#plot,
      this.#readout,
      this.#note,
    );
    const on = (type, listener) => this.#plot.addEventListener(type, listener);
    on("pointerdown", (event) => {
      this.#dragFrom = this.#placeOf(event).x;
      this.#plot.setPointerCapture(event.pointerId);
      this.#point(event);
    });
    on("pointermove", (event) => this.#point(event));
    on("pointerup", (event) => this.#endDrag(this.#placeOf(event).x));
    on("pointercancel", () => this.#endDrag(this.#dragFrom));
    on("dblclick", () => zoom(null));
    on("keydown", (event) => this.#press(event));
    on("focus", () => this.#readout.setAttribute("aria-live", "polite"));
    on("pointerleave", (event) => event.pointerType === "touch" || this.#read(null));
    on("blur", () => {
      this.#readout.removeAttribute("aria-live");
      this.#read(null);
    });
  }

  connectedCallback() {
    this.#resizes.observe(this.#plot);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  // `lines` is null while they load. Each of the `marks` has a `run`, a `step`, a `kind` and a `text`.
  show(lines, marks, axis, logScale) {
    const key = JSON.stringify([marks, axis, logScale]);
    if (lines === this.#view.given && key === this.#view.key) return;
    this.#view = {
      given: lines,
      key,
      lines: (lines ?? []).filter((line) => line.points.length),
      marks,
      axis,
      logScale,
    };
    const points = this.#view.lines.flatMap((line) => line.points);
    const first = least(
      points.filter(({ value }) => !Number.isFinite(value)),
      ({ step }) => step,
    );
    const notes = [
      lines && !points.length && "No points",
      points.length && tagOfAxis(axis) && `Drawn against ${tagOfAxis(axis)}`,
      first && `First ${first.value} at step ${count(first.step)}`,
      logScale && points.some(({ value }) => value <= 0) && "Values up to 0 are left out",
    ];
    setText(this.#note, notes.filter(Boolean).join(". "));
    this.#draw();
  }

  #drawable = (point) => Number.isFinite(point?.value) && (point.value > 0 || !this.#view.logScale);

  // The line breaks at a point that cannot be drawn.
  #path(points) {
    const part = (point, index) =>
      `${this.#drawable(points[index - 1]) ? "L" : "M"}${this.#x(point.x).toFixed(1)} ${this.#y(point.value).toFixed(1)}`;
    return points.map((point, index) => (this.#drawable(point) ? part(point, index) : "")).join("");
  }

  #shapesOf({ run, points, smooth, range, colour }, bottom) {
    const group = svg("g", { "data-colour": colour });
    if (range) {
      const outline = [...range[0], ...range[1].toReversed()].filter(this.#drawable);
      group.append(svg("path", { class: "range", d: this.#path(outline) }));
    }
    group.append(svg("path", { class: smooth ? "line raw" : "line", d: this.#path(points) }));
    if (smooth) group.append(svg("path", { class: "line smooth", d: this.#path(smooth) }));
    points.forEach((point, index) => {
      const x = this.#x(point.x);
      if (!Number.isFinite(point.value)) {
        group.append(svg("path", { class: "non-finite", d: `M${x} ${bottom}V${MARGIN.top}l-3 -6h6l-3 6` }));
      } else if (
        this.#drawable(point) &&
        !this.#drawable(points[index - 1]) &&
        !this.#drawable(points[index + 1])
      ) {
        group.append(svg("circle", { cx: x, cy: this.#y(point.value), r: 2.5 }));
      }
    });
    for (const { run: whose, step, kind, text } of this.#view.marks) {
      if (whose !== run || step < points[0].step - 1 || step > points.at(-1).step + 1) continue;
      const x = this.#x(
        this.#view.axis === "step" ? step : least(points, (each) => Math.abs(each.step - step)).x,
      );
      const d = kind === "resume" ? `M${x} ${bottom - 5}l4 5l-4 5l-4 -5z` : `M${x} ${bottom - 4}l5 9h-10z`;
      group.append(svg("path", { class: `mark ${kind}`, d }, svg("title", {}, text)));
    }
    return group;
  }

  #draw() {
    const { width, height } = this.#plot.getBoundingClientRect();
    const { lines, axis, logScale } = this.#view;
    if (!width || !lines.length) {
      this.#plot.replaceChildren();
      return setText(this.#readout, "");
    }
    const points = lines.flatMap((line) => [...line.points, ...(line.range ?? []).flat()]);
    const [bottom, right] = [height - MARGIN.bottom, width - MARGIN.right];
    const values = (logScale ? logarithmic : linear)(
      points.filter(this.#drawable).map(({ value }) => value),
      5,
    );
    const valueLabels = labels(values.ticks);
    const left = 10 + LABEL_CHARACTER_WIDTH * Math.max(3, ...valueLabels.map((label) => label.length));
    const longest = points.reduce((most, { x }) => Math.max(most, x), 0);
    const [unit, size] =
      axis === "time"
        ? ([
            [" h", 3600],
            [" min", 60],
          ].find(([, each]) => longest > 3 * each) ?? [" s", 1])
        : ["", 1];
    const places = linear(
      points.map(({ x }) => x / size),
      Math.max(3, Math.floor(width / 70)),
      axis === "step" ? 1 : 0,
    );
    const x = (this.#x = (place) => left + places.at(place / size) * (right - left));
    const y = (this.#y = (value) => bottom - values.at(value) * (bottom - MARGIN.top));
    const placeLabels =
      axis === "step" ? places.ticks.map((tick) => stepLabel.format(tick + 0)) : labels(places.ticks);
    this.#plot.replaceChildren(
      ...values.ticks.flatMap((tick, index) => [
        svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
        svg("text", { x: left - 7, y: y(tick) + 4, "text-anchor": "end" }, valueLabels[index]),
      ]),
      ...places.ticks.map((tick, index) =>
        svg("text", { x: x(tick * size), y: height - 4, "text-anchor": "middle" }, placeLabels[index] + unit),
      ),
      ...lines.map((line) => this.#shapesOf(line, bottom)),
      this.#band,
      this.#cursor,
    );
    this.#read(this.#reading);
  }

  #find(reading) {
    const line = this.#view.lines.find(({ label }) => label === reading?.label) ?? this.#view.lines[0];
    const point = reading && least(line.points, ({ step }) => Math.abs(step - reading.step));
    return { line, point: point ?? line.points.at(-1) };
  }

  // With no reading it gives the first line's last point, and no cursor.
  #read(reading) {
    this.#reading = reading;
    this.#cursor.replaceChildren();
    if (!this.#view.lines.length || !this.#x) return;
    const [{ line, point }, { axis }] = [this.#find(reading), this.#view];
    const place =
      axis === "step"
        ? ""
        : axis === "time"
          ? `, after ${duration(point.x)}`
          : `, ${tagOfAxis(axis)} ${point.x}`;
    const value = html("b", { "data-colour": line.colour }, String(point.value));
    this.#readout.replaceChildren(
      value,
      ` at ${count(point.step)}${place}${line.label && ` · ${line.label}`}`,
    );
    if (!reading) return;
    const x = this.#x(point.x);
    this.#cursor.dataset.colour = line.colour;
    this.#cursor.append(svg("line", { x1: x, x2: x, y1: 0, y2: "87%" }));
    if (this.#drawable(point))
      this.#cursor.append(svg("circle", { cx: x, cy: this.#y(point.value), r: 3.5 }));
  }

  #placeOf({ clientX, clientY }) {
    const { left, top } = this.#plot.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  }

  // By the distance in both directions, so that a spike one pixel wide can be reached.
  #point(event) {
    if (!this.#view.lines.length) return;
    const { x, y } = this.#placeOf(event);
    const distance = ({ point }) =>
      Math.hypot(this.#x(point.x) - x, (this.#drawable(point) ? this.#y(point.value) : MARGIN.top) - y);
    const { label, point } = least(
      this.#view.lines.flatMap(({ label, points }) => points.map((point) => ({ label, point }))),
      distance,
    );
    this.#read({ label, step: point.step });
    if (this.#dragFrom === null) return;
    this.#band.setAttribute("x", Math.min(x, this.#dragFrom));
    this.#band.setAttribute("width", Math.abs(x - this.#dragFrom));
  }

  #endDrag(to) {
    const [low, high] = [this.#dragFrom ?? to, to].toSorted((a, b) => a - b);
    this.#dragFrom = null;
    this.#band.setAttribute("width", 0);
    if (high - low < LEAST_DRAG) return;
    const inside = this.#view.lines
      .flatMap((line) => line.points)
      .filter(({ x }) => low <= this.#x(x) && this.#x(x) <= high);
    if (inside.length > 1)
      this.#zoom([least(inside, ({ step }) => step).step, least(inside, ({ step }) => -step).step]);
  }

  #press(event) {
    const { lines } = this.#view;
    if (!lines.length || event.altKey || event.metaKey || event.ctrlKey) return;
    const { line, point } = this.#find(this.#reading);
    const steps = line.points.map(({ step }) => step);
    const go = (step, lineOffset = 0) =>
      this.#read({ label: lines.at((lines.indexOf(line) + lineOffset) % lines.length).label, step });
    const zoom = (factor) => {
      const reach = Math.ceil((steps.at(-1) - steps[0]) * factor) || 1;
      this.#zoom([point.step - reach, point.step + reach]);
    };
    const action = {
      ArrowLeft: () => go(steps.findLast((each) => each < point.step) ?? steps[0]),
      ArrowRight: () => go(steps.find((each) => each > point.step) ?? steps.at(-1)),
      ArrowUp: () => go(point.step, -1),
      ArrowDown: () => go(point.step, 1),
      Home: () => go(steps[0]),
      End: () => go(steps.at(-1)),
      "+": () => zoom(1 / 8),
      "-": () => zoom(2),
      Escape: () => this.#zoom(null),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

customElements.define("scalar-chart", Chart);

export const chart = (title, button, zoom) => new Chart(title, button, zoom);
