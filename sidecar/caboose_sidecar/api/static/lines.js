// Fetches what one chart draws: a line for each run, or for each of a run's ranks.

import { ask } from "./api.js";
import { nthColour } from "./colours.js";
import { tagOfAxis } from "./tags.js";

const MAX_POINTS = 600;
export const MOST_RANKS = 32;

async function lineOf({ tag, axis, zoom, smooth }, run, rank, isWanted) {
  const whose = { run, tag, rank };
  const x = tagOfAxis(axis);
  const series = (query) =>
    ask("scalars", { ...whose, x, start: zoom?.[0], end: zoom?.[1], ...query }, isWanted);
  const raw = await series({ max_points: MAX_POINTS });
  if (!raw) return null;
  const whole = axis === "time" && zoom ? await ask("scalars", { ...whose, max_points: 5 }, isWanted) : raw;
  const began = Math.min(...(whole?.times ?? []));
  const pointsOf = (answer) =>
    (answer?.steps ?? [])
      .map((step, index) => ({
        step: Number(step),
        x: axis === "time" ? answer.times[index] - began : Number((answer.x ?? answer.steps)[index] ?? NaN),
        value: Number(answer.values[index]),
      }))
      .filter((point) => Number.isFinite(point.x));
  const line = { run, points: pointsOf(raw) };
  if (smooth) {
    const means = pointsOf(await series({ max_points: MAX_POINTS, smooth: 10 ** smooth }));
    line.smooth = means.filter(({ value }) => Number.isFinite(value));
  }
  if (rank === "mean") {
    line.range = [];
    for (const end of ["min", "max"])
      line.range.push(pointsOf(await series({ max_points: MAX_POINTS, rank: end })));
  }
  return line;
}

export async function linesOf(question, isWanted) {
  const { runs, rank } = question;
  const wanted = runs.flatMap(({ name, ranks, colour }) => {
    if (ranks.length < 2 || rank !== "all")
      return { name, rank: ranks.length < 2 && !/^\d+$/.test(rank) ? null : rank, colour };
    return ranks
      .slice(0, MOST_RANKS)
      .map((each) => ({ name, rank: each, colour: runs.length > 1 ? colour : nthColour(each) }));
  });
  const lines = await Promise.all(wanted.map(({ name, rank }) => lineOf(question, name, rank, isWanted)));
  return lines.flatMap((line, place) => {
    const { name, rank: own, colour } = wanted[place];
    const label = [question.namesRuns && name, rank === "all" && own !== null && `rank ${own}`]
      .filter(Boolean)
      .join(", ");
    return line ? { ...line, colour, label } : [];
  });
}
