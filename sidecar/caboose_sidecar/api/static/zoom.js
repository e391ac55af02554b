// The range of an axis that all charts show, and the range of values that one chart shows. An end can be null.

import * as choices from "./choices.js";
import { count, duration, number } from "./format.js";
import { axisOf, tagOfAxis } from "./tags.js";

const LARGEST_STEP = 9e18;

// From `LOW,HIGH,REST`.
function parsed(text) {
  const [low, high, ...rest] = text.split(",");
  const range = [low, high].map((end) => (end?.trim() && Number.isFinite(+end) ? +end : null));
  return { range, rest: rest.join(",") };
}

export function shared() {
  const { range, rest } = parsed(choices.one("zoom") ?? "");
  return range.some((end) => end !== null) ? { range, axis: axisOf(rest || "step") } : null;
}

export const rangeOn = (axis) => (shared()?.axis === axis ? shared().range : [null, null]);

// As the daemon's parameters. A range of steps holds on any axis.
export function queryOn(axis) {
  const step = (end, round) =>
    end === null ? end : Math.max(-LARGEST_STEP, Math.min(round(end), LARGEST_STEP));
  const [[start, end], [low, high]] = [rangeOn("step"), axis === "step" ? [] : rangeOn(axis)];
  return { start: step(start, Math.ceil), end: step(end, Math.floor), low, high };
}

export const valuesOf = (chart) =>
  choices
    .all("y")
    .map(parsed)
    .find(({ rest }) => rest === chart)?.range ?? [null, null];

// With no more digits than a pointer can mean.
function rounded(range) {
  const [low, high] = range.map((end) => end ?? 0);
  const digits = 4 + Math.ceil(Math.log10(Math.max(Math.abs(low), Math.abs(high)) / Math.abs(high - low)));
  return range.map((end) => (end === null ? "" : +end.toPrecision(Math.min(digits || 17, 17))));
}

// `x` and `y` are each a range, null for all, or undefined for no change.
export function zoomTo(chart, axis, x, y) {
  const changes = {};
  if (x !== undefined) {
    const ends = axis === "step" ? x?.map((end) => (end === null ? "" : Math.round(end))) : x && rounded(x);
    changes.zoom = x && [...ends, ...(axis === "step" ? [] : [axis])].join();
  }
  if (y !== undefined) {
    const others = choices.all("y").filter((each) => parsed(each).rest !== chart);
    changes.y = y ? [...others, [...rounded(y), chart].join()] : others;
  }
  choices.choose(changes, { newEntry: true });
}

export function inWords({ axis, range }) {
  const form = { step: count, time: duration }[axis] ?? number;
  const [low, high] = range.map((end) => (end === null ? null : form(end)));
  const name = { step: "Steps", time: "Time" }[axis] ?? tagOfAxis(axis);
  return `${name} ${high === null ? `from ${low} on` : low === null ? `up to ${high}` : `${low} to ${high}`}`;
}
