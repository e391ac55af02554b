// What a tag's name says of it.

export const PACE = "pace/step_seconds";

export const isHardware = (tag) => tag.startsWith("hardware/") || tag === PACE;

export function matching(tags, search) {
  const words = (search ?? "").toLowerCase().split(/\s+/);
  return tags.filter((tag) => words.every((word) => tag.toLowerCase().includes(word)));
}

// An axis is `step`, `time` or `tag:TAG`.
export const tagOfAxis = (axis) => (["step", "time"].includes(axis) ? null : axis.replace(/^tag:/, ""));
