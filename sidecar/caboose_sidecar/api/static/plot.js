// Lays out a chart's axes and draws its lines.
//
// A view has `lines`, `marks`, an `axis`, an `xRange`, a `yRange`, `logX` and `logY`.
// A line has a `label`, a `look` and its bold `points`, each with a `step`, an `x` and a `value`. It may have
// the `faint` points that those smooth, `bands` of a lower and an upper list of points, and `gaps` on the axis.
// A line with a `row` lies at that height, and its points are cells from `left` to `right` with a `fill`.

import { attributesOf } from "./colours.js";
import { svg } from "./dom.js";
import { label } from "./format.js";
import { extent, linear, logarithmic } from "./scale.js";

const MARGIN = { top: 10, right: 16, bottom: 24 };
const CHARACTER_WIDTH = 7;
const FAR = 1e5; // pixels beyond which browsers draw lines wrongly
const ROUNDING = 1e-12;
const TIME_UNITS = [
  [" h", 3600],
  [" min", 60],
];

export const least = (items, measure) =>
  items.reduce((best, each) => (measure(each) < measure(best) ? each : best), items[0]);

const within = (range, values, isLog) =>
  extent(values).map((end, side) =>
    range[side] === null || (isLog && range[side] <= 0) ? end : range[side],
  );
// The means of a constant differ by rounding alone, which must not fill the axis.
const flattened = ([low, high]) =>
  high - low < ROUNDING * Math.abs(high) ? Array(2).fill(+high.toPrecision(12)) : [low, high];
const near = (pixels) => Math.max(-FAR, Math.min(Math.round(10 * pixels) / 10, FAR));

export class Plot {
  #view;
  #values;
  #places;
  #unit;

  constructor(view, width, height) {
    const { lines, axis, logX, logY } = (this.#view = view);
    const bold = lines.flatMap((line) => [line.points, ...(line.bands ?? []).flat()]).flat();
    const values = view.isHeatMap
      ? lines.flatMap(({ row }) => [row - 0.5, row + 0.5])
      : bold.filter(this.isDrawable).map(({ value }) => value);
    const places = [...bold, ...lines.flatMap((line) => line.faint ?? [])]
      .flatMap(({ x, left = x, right = x }) => [left, right])
      .filter((x) => x > 0 || !logX);
    const range = within(view.xRange, places, logX);
    const isLong = ([, size]) => axis === "time" && range[1] - range[0] > 3 * size;
    this.#unit = TIME_UNITS.find(isLong) ?? [axis === "time" ? " s" : "", 1];
    this.#values = (logY ? logarithmic : linear)(
      flattened(within(view.yRange, values, logY)),
      Math.min(Math.max(4, Math.floor(height / 28)), 12),
      view.isHeatMap ? 1 : 0,
    );
    const longest = (ticks) => CHARACTER_WIDTH * Math.max(3, ...ticks.map((tick) => label(tick).length));
    this.left = 10 + longest(this.#values.ticks);
    this.right = width - MARGIN.right;
    [this.top, this.bottom] = [MARGIN.top, height - MARGIN.bottom];
    const placesWith = (room) =>
      (logX ? logarithmic : linear)(
        range.map((end) => end / this.#unit[1]),
        Math.max(2, Math.floor((this.right - this.left) / room)),
        axis === "step" ? 1 : 0,
      );
    this.#places = placesWith(Math.max(45, 15 + longest(placesWith(45).ticks) + 10 * this.#unit[0].length));
  }

  hasPlace = (point) => point.x > 0 || !this.#view.logX;
  isDrawable = (point) =>
    Number.isFinite(point?.value) && (point.value > 0 || !this.#view.logY) && this.hasPlace(point);

  x = (place) => near(this.left + this.#places.at(place / this.#unit[1]) * (this.right - this.left));
  y = (value) => near(this.bottom - this.#values.at(value) * (this.bottom - this.top));
  yOf = (line, point) =>
    line.row >= 0 || this.isDrawable(point) ? this.y(line.row ?? point.value) : this.top;
  placeAt = (x) => this.#places.value((x - this.left) / (this.right - this.left)) * this.#unit[1];
  valueAt = (y) => this.#values.value((this.bottom - y) / (this.bottom - this.top));

  // A line breaks at a point that cannot be drawn, and at a gap.
  #pieces(points, gaps = []) {
    const pieces = [];
    points.forEach((point, place) => {
      const before = points[place - 1];
      if (!this.isDrawable(point)) return;
      if (!this.isDrawable(before) || gaps.some((gap) => before.x < gap && gap < point.x)) pieces.push([]);
      pieces.at(-1).push(point);
    });
    return pieces;
  }

  #path(kind, pieces) {
    const part = ({ x, value }, place) => `${place ? "L" : "M"}${this.x(x)} ${this.y(value)}`;
    return svg("path", { class: kind, d: pieces.flatMap((piece) => piece.map(part)).join("") });
  }

  #band([lower, upper], gaps) {
    const uppers = this.#pieces(upper, gaps);
    // On a logarithmic scale, a lower edge may lie below all that can be drawn.
    const floor = (point) => (point.value <= 0 && this.#view.logY ? { ...point, value: 5e-324 } : point);
    const lowers = this.#pieces(lower.map(floor), gaps);
    const below = (piece) => lowers.flat().filter(({ x }) => piece[0].x <= x && x <= piece.at(-1).x);
    return this.#path(
      "range",
      uppers.map((piece) => [...piece, ...below(piece).reverse()]),
    );
  }

  #line({ points, gaps, look, bands = [] }) {
    const pieces = this.#pieces(points, gaps);
    const dot = ([{ x, value }]) => svg("circle", { cx: this.x(x), cy: this.y(value), r: 2.5 });
    return svg(
      "g",
      attributesOf(look),
      ...bands.map((band) => this.#band(band, gaps)),
      this.#path("line", pieces),
      ...pieces.filter((piece) => piece.length === 1).map(dot),
    );
  }

  // One path for each colour, as there can be many thousands.
  #cells() {
    const cells = this.#view.lines.flatMap(({ row, points }) => points.map((point) => ({ ...point, row })));
    const cell = ({ left, right, row }) =>
      `M${this.x(left)} ${this.y(row - 0.5)}H${this.x(right)}V${this.y(row + 0.5)}H${this.x(left)}z`;
    return [...Map.groupBy(cells, ({ fill }) => fill)].map(([fill, alike]) =>
      svg("path", { class: "cells", fill, d: alike.map(cell).join("") }),
    );
  }

  // Those of one kind at one pixel become one, with all their texts.
  #marks() {
    const { lines, marks, axis } = this.#view;
    const found = lines.flatMap(({ run, look, faint, points, row }) => {
      const all = (faint ?? points).filter(this.hasPlace);
      const placeOf = (step) => (axis === "step" ? step : least(all, (each) => Math.abs(each.step - step)).x);
      const odd = row >= 0 ? [] : all.filter(({ value }) => !Number.isFinite(value));
      return [
        ...odd.map(({ x }) => ({ kind: "non-finite", x, look })),
        ...marks
          .filter(
            (mark) => mark.run === run && mark.step >= all[0]?.step - 1 && mark.step <= all.at(-1).step + 1,
          )
          .map((mark) => ({ ...mark, x: placeOf(mark.step), look })),
      ];
    });
    const pixelOf = ({ x }) => Math.round(Math.max(this.left, Math.min(this.x(x), this.right)));
    return [...Map.groupBy(found, (mark) => mark.kind + pixelOf(mark)).values()].map((alike) => {
      const [{ kind, look }, x] = [alike[0], pixelOf(alike[0])];
      const d = {
        "non-finite": `M${x} ${this.bottom}V${this.top}l-3 -6h6l-3 6`,
        resume: `M${x} ${this.bottom - 5}l4 5l-4 5l-4 -5z`,
        alert: `M${x} ${this.bottom - 4}l5 9h-10z`,
      }[kind];
      const title = svg("title", {}, [...new Set(alike.map(({ text }) => text))].join("\n"));
      return svg("path", { class: `mark ${kind}`, d, ...attributesOf(look) }, title);
    });
  }

  shapes() {
    const { left, right, top, bottom } = this;
    const { lines, isHeatMap } = this.#view;
    const [x, y, width, height] = [left - 3, top - 3, right - left + 6, bottom - top + 6];
    const raw = ({ faint, gaps, look }) =>
      faint && svg("g", attributesOf(look), this.#path("raw", this.#pieces(faint, gaps)));
    return [
      ...this.#values.ticks.flatMap((tick) => [
        svg("path", { class: "grid", d: `M${left} ${this.y(tick)}H${right}` }),
        svg("text", { class: "y", x: left - 7, y: this.y(tick), dy: 4 }, label(tick)),
      ]),
      ...this.#places.ticks.map((tick) =>
        svg(
          "text",
          { class: "x", x: this.x(tick * this.#unit[1]), y: bottom + 19 },
          label(tick) + this.#unit[0],
        ),
      ),
      // It cuts off what lies beyond the axes.
      svg(
        "svg",
        { x, y, width, height, viewBox: `${x} ${y} ${width} ${height}` },
        ...(isHeatMap
          ? this.#cells()
          : [
              svg("g", { opacity: lines.length > 1 ? 0.1 : 0.2 }, ...lines.map(raw)),
              ...lines.map((line) => this.#line(line)),
            ]),
      ),
      ...this.#marks(),
    ];
  }
}
