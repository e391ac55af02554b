// Fetches what one chart draws of the chosen runs: a line for each tag, run and rank, or a heat map of ranks.

import { ask } from "./api.js";
import { COLOURS, GREY, shade } from "./colours.js";
import { count, number } from "./format.js";
import { extent } from "./scale.js";
import { tagOfAxis } from "./tags.js";

const SHADES = 24;

const pointsOf = ({ steps, x, values }) =>
  steps.map((step, place) => ({ step: Number(step), x: Number(x[place]), value: Number(values[place]) }));

// The tags differ in colour if nothing else does, and otherwise in their dashes.
export const lookOf = (look, tagPlace, tagCount, isOnlyOne) =>
  tagCount === 1 ? look : isOnlyOne ? tagPlace : (look % COLOURS) + COLOURS * tagPlace;

export const leftOut = (names, why) => names.length > 0 && `${why}: ${[...new Set(names)].join(", ")}`;

async function heatMapOf({ tags: [tag], runs: [{ name }], zoom: { start, end }, axis }, isWanted) {
  const {
    ranks = [],
    edges,
    means = [],
  } = (await ask("ranks", { run: name, tag, start, end }, isWanted)) ?? {};
  const [low, high] = extent(means.flat().filter(Number.isFinite));
  const fillOf = (value) =>
    Number.isFinite(value) ? shade(Math.round((SHADES * (value - low)) / (high - low) || 0) / SHADES) : "red";
  const cellOf = (mean, bin) => {
    const [left, right, value] = [edges[bin], edges[bin + 1], mean].map(Number);
    return mean === null
      ? []
      : { step: left, x: (left + right) / 2, left, right, value, fill: fillOf(value) };
  };
  const lines = ranks.map((rank, place) => ({
    label: `rank ${rank}`,
    names: { run: name, tag, rank },
    look: GREY,
    row: rank,
    points: means[place].flatMap(cellOf),
  }));
  const notes = [
    low <= high && `Each rank's mean, from ${number(low)} (yellow) to ${number(high)} (violet)`,
    axis !== "step" && "Drawn against the step",
  ];
  return { lines, notes, axis: "step", isHeatMap: true };
}

// The ranks that a run has lines for, each with its look.
function ranksOf({ ranks, look }, rank, isAlone) {
  if (ranks.length < 2) return [[/^\d+$/.test(rank) ? rank : null, look]];
  if (rank !== "all") return [[rank, look]];
  return ranks.length > COLOURS
    ? [["mean", look]]
    : ranks.map((each, place) => [each, isAlone ? place : look]);
}

// Each of the `runs` has its `name`, `look` and `ranks`, those of the `tags` that it `has`, `hasAxis`, and
// the `earlier` attempts that alone have logged one of them.
export async function linesOf(question, isWanted) {
  const { tags, runs, axis, zoom, smooth, logX, rank, maxPoints } = question;
  const isAlone = runs.length === 1;
  if (rank === "all" && isAlone && tags.length === 1 && runs[0].ranks.length > COLOURS)
    return heatMapOf(question, isWanted);
  const wanted = tags.flatMap((tag, place) =>
    runs
      .filter((run) => run.has.includes(tag) && run.hasAxis)
      .flatMap((run) =>
        ranksOf(run, rank, isAlone).map(([own, look], _, { length }) => ({
          names: { run: run.name, tag, ...(own !== null && { rank: own }) },
          look: lookOf(look, place, tags.length, isAlone && length === 1),
          label: [tags.length > 1 && tag, !isAlone && run.name, length > 1 && `rank ${own}`]
            .filter(Boolean)
            .join(", "),
        })),
      ),
  );
  const query = { x: axis, ...zoom, smooth, log_x: logX || null, max_points: maxPoints };
  const answers = await Promise.all(wanted.map(({ names }) => ask("line", { ...names, ...query }, isWanted)));
  const lines = wanted.flatMap((line, place) => {
    if (!answers[place]) return [];
    const { points, smooth, band, gaps, count, first_non_finite } = answers[place];
    return {
      ...line,
      run: line.names.run,
      points: pointsOf(smooth ?? points),
      faint: smooth && pointsOf(points),
      bands: band.length ? [band.map(pointsOf)] : [],
      gaps,
      count,
      odd: pointsOf(first_non_finite)[0],
    };
  });
  const namesOf = (isMeant) => runs.filter(isMeant).map(({ name }) => name);
  const isDrawn = ({ name }) => lines.some(({ run }) => run === name);
  const isEmpty = ({ points, faint }) => !(faint ?? points).length;
  const notes = [
    ...new Set(answers.flatMap((answer) => answer?.notes ?? [])), // a report says what it has thinned
    ...lines
      .filter(({ odd }) => odd)
      .map(({ odd, label }) => `First ${odd.value} at step ${count(odd.step)}${label && ` in ${label}`}`),
    ...runs.flatMap(({ name, earlier }) =>
      earlier.map(
        (attempt) => `${isAlone ? "Of" : `${name} has it from`} attempt ${attempt}, with other settings`,
      ),
    ),
    leftOut(
      namesOf((run) => run.has.length && !run.hasAxis),
      `Left out for lack of ${tagOfAxis(axis)}`,
    ),
    leftOut(
      namesOf((run) => run.has.length && run.hasAxis && !isDrawn(run)),
      `Left out for lack of it at rank ${rank}`,
    ),
    leftOut(
      namesOf((run) => !run.has.length),
      "Not logged by",
    ),
    leftOut(
      lines.filter((line) => line.label && isEmpty(line)).map(({ label }) => label),
      "No points here",
    ),
    rank === "all" &&
      lines.some(({ bands }) => bands.length) &&
      "Many ranks are drawn as their mean and range",
  ];
  return { lines, notes, axis, hasOwnLegend: tags.length > 1 || (isAlone && rank === "all") };
}
