// The charts of the chosen runs or groups. A chart is fetched and drawn only while it is in view.

import { showFolders } from "./cards.js";
import { chart } from "./chart.js";
import { showControls, tagsOfChart } from "./chart-controls.js";
import * as choices from "./choices.js";
import { button, byId, isInView, setText } from "./dom.js";
import { count } from "./format.js";
import { curvesOf } from "./groups.js";
import { linesOf } from "./lines.js";
import { Loader } from "./loader.js";
import { axisOf, isHardware, matching, PACE, tagOfAxis } from "./tags.js";
import { queryOn, rangeOn } from "./zoom.js";

const PINNED = "Pinned";
const MAIN = "Main";
const MOST_POINTS_SAVED = 100_000;
const MAIN_HARDWARE = [
  "gpu/utilization_percent",
  "gpu/memory_used_gib",
  "cgroup/memory_percent",
  "cpu/percent",
  "process/rss_gib",
];

const drawingOf = (question, isWanted) => (question.groups ? curvesOf : linesOf)(question, isWanted);

// A card's key is the JSON of its tags.
const keyOf = (tag) => JSON.stringify([tag]);

// The parameter that keeps a chart among the first, and its value.
const pinOf = (tags) =>
  tags.length > 1 ? ["chart", JSON.stringify(tags)] : [isHardware(tags[0]) ? "hardware" : "scalar", tags[0]];

function card(key) {
  const tags = JSON.parse(key);
  const [[name, value], title] = [pinOf(tags), tags.join(", ")];
  const isPinned = () => choices.several(name).includes(value);
  const toggle = () => choices.choose({ [name]: choices.toggled(choices.several(name), value, !isPinned()) });
  const pin = button("", toggle, { "aria-label": `Pin ${title}` });
  const showPin = () => setText(pin, isPinned() ? "Unpin" : "Pin");
  return Object.assign(chart(value, title, pin), { tags, showPin, loader: new Loader(drawingOf) });
}

// The first folder holds the chosen charts, and the rest go by prefix.
function inFolders(tags, firstTitle, first, prefixOf, together = []) {
  const present = new Set(tags);
  const chosen = new Set(first.filter((tag) => present.has(tag)));
  const rest = tags.filter((tag) => !chosen.has(tag));
  const folders = [
    [firstTitle, [...together.map((each) => JSON.stringify(each)), ...[...chosen].map(keyOf)]],
    ...[...Map.groupBy(rest, prefixOf)].map(([title, own]) => [title, own.map(keyOf)]),
  ];
  return new Map(folders.filter(([, keys]) => keys.length));
}

function cardsOf(scalars, hardware, main) {
  const prefixOf = (tag) => (tag.includes("/") ? `${tag.split("/")[0]}/` : "No prefix");
  const together = choices.several("chart").map(tagsOfChart).filter(Boolean);
  const mainFirst = scalars.toSorted((a, b) => main.has(b) - main.has(a));
  const mainHardware = [
    ...choices.several("hardware"),
    PACE,
    ...MAIN_HARDWARE.map((tag) => `hardware/${tag}`),
  ];
  return [
    ...showFolders(
      byId("scalar"),
      "scalar",
      inFolders(mainFirst, PINNED, choices.several("scalar"), prefixOf, together),
      card,
      () => true,
    ),
    ...showFolders(
      byId("hardware").lastElementChild,
      "hardware",
      inFolders(hardware, MAIN, mainHardware, (tag) => `${tag.split("/")[1]}/`),
      card,
      (title) => title === MAIN || Boolean(choices.one("search")),
    ),
  ].map(([, each]) => each);
}

function marksOf({ name: run, tags, alerts, report }, _, runs) {
  const whose = (attempt) =>
    [runs.length > 1 && run, attempt && report?.attempts > 1 && `attempt ${attempt}`]
      .filter(Boolean)
      .join(", ");
  const mark = (kind, step, text, attempt) => ({
    run,
    kind,
    step: Number(step),
    text: whose(attempt) ? `${text} (${whose(attempt)})` : text,
  });
  return [
    ...tags.resumes.map((step) => mark("resume", step, `Resumed at step ${count(step)}`)),
    ...(report?.parent ? [mark("resume", report.parent.step, `Forked from ${report.parent.run}`)] : []),
    ...alerts
      .filter(({ step, hidden }) => step !== null && !hidden)
      .map(({ step, message, attempt }) => mark("alert", step, message.split("\n")[0], attempt)),
  ];
}

function questionOf(tags, runs, groups) {
  const own = runs.map((run) => run.tags.axes).find((axes) => Object.hasOwn(axes, tags[0]))?.[tags[0]];
  const axis = axisOf(choices.one("x") || (own === undefined ? "step" : `tag:${own}`));
  const power = Math.min(Number(choices.one("smooth")) || 0, 3);
  const smooth = power > 0 ? 10 ** power : null;
  if (groups) {
    const drawn = groups.drawn.map(({ id, name, look }) => ({ id, name, look }));
    const [wantsTime, used] = [axis === "time", axis === "time" ? "step" : axis];
    return {
      tags,
      groups: drawn,
      choice: groups.choice,
      axis: used,
      range: rangeOn(used),
      smooth,
      wantsTime,
    };
  }
  const whose = runs.map(({ name, look, tags: { ranks, scalars, earlier } }) => ({
    name,
    look,
    ranks,
    has: tags.filter((tag) => scalars.includes(tag)),
    hasAxis: tagOfAxis(axis) === null || scalars.includes(tagOfAxis(axis)),
    earlier: [...new Set(tags.filter((tag) => Object.hasOwn(earlier, tag)).map((tag) => earlier[tag]))],
  }));
  const rank = choices.one("rank")?.match(/^(\d+|all|mean)$/)?.[0] ?? null;
  return { tags, runs: whose, axis, zoom: queryOn(axis), smooth, logX: choices.wasMade("logx"), rank };
}

// Each run has its `name`, `look`, `report`, `tags`, `alerts` and `news`. With `groups`, they only give the tags.
export function showCharts(runs, groups) {
  const tags = [...new Set(runs.flatMap((run) => run.tags.scalars))];
  const found = matching(tags, choices.one("search"));
  const [hardware, scalars] = [found.filter(isHardware), found.filter((tag) => !isHardware(tag))];
  byId("charts").hidden = !tags.length;
  byId("hardware").hidden = !hardware.length;
  showControls(groups ? [] : runs, tags, found);
  const marks = groups ? [] : runs.flatMap(marksOf);
  const news = groups?.news ?? runs.map((run) => run.news).join();
  for (const each of cardsOf(scalars, hardware, new Set(runs.flatMap((run) => run.tags.main)))) {
    const question = questionOf(each.tags, runs, groups);
    const drawing = isInView(each) ? each.loader.want(question, news) : each.loader.kept(question);
    each.allPoints = () => drawingOf({ ...question, maxPoints: MOST_POINTS_SAVED });
    each.showPin();
    each.show(drawing, marks, { logX: choices.wasMade("logx"), logY: choices.wasMade("log") });
  }
}
