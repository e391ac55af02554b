// The groups of runs that the reader has asked for, and their mean curves.

import { ask, asRefusal, get } from "./api.js";
import * as choices from "./choices.js";
import { LOOKS, looksOf } from "./colours.js";
import { counted, number, shortSetting } from "./format.js";
import { leftOut, lookOf } from "./lines.js";
import { Loader } from "./loader.js";
import { extent } from "./scale.js";
import { tagOfAxis } from "./tags.js";

const BINS = 200;
const MOST_BINS = 10_000;

const loader = new Loader((query) => get("api/v1/runs", query).catch(asRefusal));
let last = {};

export const idOf = (key) => JSON.stringify(Object.values(key));

export const titleOf = (key) =>
  Object.entries(key)
    .map(([name, value]) => (value === null ? `no ${name}` : `${name}=${shortSetting(value)}`))
    .join(", ");

// Null if the reader has chosen no key. Those that are `drawn` have a `look`.
export function groupsOf(results, news) {
  const choice = { group: choices.several("group"), filter: choices.one("filter")?.trim() || null };
  if (!choice.group.length) return null;
  const answer = loader.want({ ...choice, summary: results.map(({ tag, way }) => `${tag}:${way}`) }, news);
  // While other columns load, the groups stay.
  if (answer || last.choice !== JSON.stringify(choice)) last = { choice: JSON.stringify(choice), answer };
  const { groups = [], columns = [], refusal } = last.answer ?? {};
  const wanted = groups.map(({ key }) => idOf(key)).filter((id) => !choices.all("hide").includes(id));
  const looks = looksOf(wanted.slice(0, LOOKS));
  const all = groups.map((group) => {
    const id = idOf(group.key);
    return { ...group, id, name: titleOf(group.key), look: looks.get(id) };
  });
  return {
    choice,
    all,
    drawn: all.filter(({ id }) => looks.has(id)),
    wanted: wanted.length,
    columns,
    refusal,
    news,
  };
}

function lineOf(curve, axis, [low, high]) {
  const points = curve.steps
    .map((x, place) => {
      const [value, std, n] = [Number(curve.mean[place]), Number(curve.std[place]), curve.n[place]];
      const detail = `${n > 1 ? ` ± ${number(std, 2)}` : ""} (${counted(n, "run")})`;
      return { step: axis === "step" ? x : null, x, value, detail, columns: { std: n > 1 ? std : null, n } };
    })
    .filter(({ x }) => x >= (low ?? x) && x <= (high ?? x));
  const edge = (sign) => points.map(({ x, value, columns }) => ({ x, value: value + sign * columns.std }));
  return { points, bands: [[edge(-1), edge(1)]] };
}

// A mean can jump where one of its runs ends, though no run does.
function shrinkageOf({ curve: { steps, n }, group }) {
  const last = n.lastIndexOf(extent(n)[1]);
  return last < n.length - 1 && `${group.name} has fewer runs beyond about ${number(steps[last], 3)}`;
}

// Smoothing makes the bins wider, and a zoom makes them narrower. `groups` have their `id`, `name` and `look`.
export async function curvesOf({ tags, groups, choice, axis, range, smooth, wantsTime }, isWanted) {
  const curvesWith = async (bins) => {
    const answer = await ask("curves", { ...choice, tag: tags, x: tagOfAxis(axis), bins }, isWanted);
    return answer?.curves.filter(({ tag }) => tags.includes(tag)) ?? [];
  };
  const bins = Math.round(BINS / Math.cbrt(smooth ?? 1));
  let curves = await curvesWith(bins);
  const [first, end] = extent(curves.flatMap(({ steps }) => steps));
  const share = (Math.min(range[1] ?? end, end) - Math.max(range[0] ?? first, first)) / (end - first);
  if (share > 0 && share < 0.8) curves = await curvesWith(Math.min(Math.round(bins / share), MOST_BINS));
  const drawn = curves.flatMap((curve) => {
    const group = groups.find(({ id }) => id === idOf(curve.key));
    return group ? { curve, group } : [];
  });
  const lines = drawn.map(({ curve, group }) => ({
    ...lineOf(curve, axis, range),
    names: { group: group.name, tag: curve.tag },
    label: tags.length > 1 ? `${curve.tag}, ${group.name}` : group.name,
    look: lookOf(group.look, tags.indexOf(curve.tag), tags.length, groups.length === 1),
  }));
  const lacking = [...tags, tagOfAxis(axis)].filter(Boolean).join(" or ");
  const notes = [
    leftOut(
      drawn.flatMap(({ curve }) => curve.left_out),
      `Left out for lack of ${lacking}`,
    ),
    ...new Set(drawn.map(shrinkageOf)),
    !curves.length && `No run has both ${lacking.replace(" or ", " and ")}`,
    wantsTime && "Groups are drawn against the step",
  ];
  return { lines, notes, axis, hasOwnLegend: tags.length > 1 };
}
