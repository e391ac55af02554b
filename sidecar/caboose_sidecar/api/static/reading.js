// Says what a chart shows at the cursor: one point exactly, and every line's value there.

import { attributesOf, swatch } from "./colours.js";
import { html } from "./dom.js";
import { count, duration, number } from "./format.js";
import { least } from "./plot.js";
import { tagOfAxis } from "./tags.js";

const amount = (value) => (Number.isSafeInteger(value) ? count(value) : number(value, 7));

// A group's point is the mean of a few steps, and on another axis has no step.
function placeOf({ step, x, left, right }, axis) {
  if (right > left + 1) return `${count(left)} to ${count(right - 1)}`;
  const other = axis === "time" ? `after ${duration(x)}` : `${tagOfAxis(axis)} ${amount(x)}`;
  const own = step % 1 ? `about ${count(Math.round(step))}` : step !== null && amount(step);
  return [own, axis !== "step" && other].filter(Boolean).join(", ");
}

export function readout(line, point, axis, isExact) {
  const value = html(
    "b",
    attributesOf(line.look),
    isExact || Number.isSafeInteger(point.value) ? String(point.value) : number(point.value),
  );
  const place = `${point.detail ?? ""} ${line.faint ? "smoothed, " : ""}at ${placeOf(point, axis)}`;
  return [value, place, line.label && " · ", line.label && html("bdi", {}, line.label)];
}

// The highest first, as on the chart. A line with no point just there says where its nearest is.
export function valuesAt(lines, pointed, at, axis) {
  const nearest = (line) => (line === pointed ? at : least(line.points, ({ x }) => Math.abs(x - at.x)));
  return lines
    .map((line) => [line, nearest(line)])
    .sort(([, a], [, b]) => (b.value || 0) - (a.value || 0))
    .map(([line, point]) =>
      html(
        "tr",
        line === pointed ? { class: "pointed" } : {},
        html("th", {}, swatch(line.look), html("bdi", {}, line.label)),
        html("td", {}, number(point.value, 6), point.detail),
        html("td", {}, point.x !== at.x && `at ${placeOf(point, axis)}`),
      ),
    );
}
