// What a tag's name says of it.

import { naturally } from "./format.js";

export const PACE = "pace/step_seconds";

export const isHardware = (tag) => tag.startsWith("hardware/") || tag === PACE;

// In natural order.
export function matching(tags, search) {
  const words = (search ?? "").toLowerCase().split(/\s+/);
  return tags.filter((tag) => words.every((word) => tag.toLowerCase().includes(word))).sort(naturally);
}

// An axis is `step`, `time` or `tag:TAG`.
export const tagOfAxis = (axis) => (["step", "time"].includes(axis) ? null : axis.replace(/^tag:/, ""));

export const axisOf = (text) => (tagOfAxis(text) === null ? text : `tag:${tagOfAxis(text)}`);

// A column of results is `TAG` or `TAG:WAY`.
export function resultOf(text) {
  const [, tag, way = "last"] = text.match(/^(.*?)(?::(min|max|last|mean))?$/s);
  return { tag, way, text: `${tag}:${way}` };
}
