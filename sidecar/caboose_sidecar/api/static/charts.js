// The charts of the chosen runs, and their controls. A chart is fetched and drawn only while it is in view.

import { chart } from "./chart.js";
import * as choices from "./choices.js";
import { nthColour } from "./colours.js";
import { byId, html, isInView, refill, setText } from "./dom.js";
import { count } from "./format.js";
import { showGroups } from "./groups.js";
import { linesOf, MOST_RANKS } from "./lines.js";
import { Loader } from "./loader.js";
import { isHardware, matching, PACE } from "./tags.js";

const PINNED = "Pinned";
const MAIN = "Main";
const MOST_OPTIONS = 300;
const MAIN_HARDWARE = [
  "gpu/utilization_percent",
  "gpu/memory_used_gib",
  "cgroup/memory_percent",
  "cpu/percent",
  "process/rss_gib",
];

const zoomTo = (steps) => choices.choose({ zoom: steps?.join(",") }, { newEntry: true });
const pinParameter = (tag) => (isHardware(tag) ? "hardware" : "scalar");

function card(tag) {
  const pin = html("button", { type: "button", "aria-label": `Pin ${tag}` });
  pin.addEventListener("click", () => {
    const pinned = choices.several(pinParameter(tag));
    choices.choose({ [pinParameter(tag)]: choices.toggled(pinned, tag, !pinned.includes(tag)) });
  });
  return Object.assign(chart(tag, pin, zoomTo), { pin, loader: new Loader(linesOf) });
}

// The first group holds the chosen tags, and the rest go by prefix.
function grouped(tags, firstTitle, first, prefixOf) {
  const present = new Set(tags);
  const chosen = new Set(first.filter((tag) => present.has(tag)));
  const groups = Map.groupBy(
    tags.filter((tag) => !chosen.has(tag)),
    prefixOf,
  );
  return new Map([...(chosen.size ? [[firstTitle, [...chosen]]] : []), ...groups]);
}

function showOptions(select, options) {
  const chosen = choices.one(select.id) ?? "";
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  refill(select, all, () => all.map(([value, label]) => html("option", { value }, label)));
  select.value = chosen;
}

function showControls(runs, tags, zoom) {
  const ranks = [...new Set(runs.flatMap((run) => run.tags.ranks))].toSorted((a, b) => a - b);
  const axes = tags.filter((tag) => !isHardware(tag)).slice(0, MOST_OPTIONS);
  showOptions(byId("x"), [
    ["", "default"],
    ["step", "step"],
    ["time", "time"],
    ...axes.map((tag) => [`tag:${tag}`, tag]),
  ]);
  showOptions(byId("rank"), [
    ["", "first"],
    ["all", ranks.length > MOST_RANKS ? `the first ${MOST_RANKS}` : "all"],
    ["mean", "mean and range"],
    ...ranks.map((rank) => [String(rank), `rank ${rank}`]),
  ]);
  byId("rank").parentElement.hidden = ranks.length < 2 && !choices.one("rank");
  byId("unzoom").hidden = !zoom;
  if (zoom) setText(byId("unzoom"), `Steps ${count(zoom[0])} to ${count(zoom[1])}: show all`);
  const ofRanks = choices.one("rank") === "all" && ranks.length > 1 ? ranks.slice(0, MOST_RANKS) : [];
  const legend =
    runs.length > 1
      ? runs.map((run) => [run.name, run.colour])
      : ofRanks.map((rank) => [`rank ${rank}`, nthColour(rank)]);
  refill(byId("legend"), legend, () =>
    legend.map(([name, colour]) => html("li", { "data-colour": colour }, html("bdi", {}, name))),
  );
}

function marksOf({ name, tags, alerts }) {
  const resumes = tags.resumes.map((step) => ({
    run: name,
    step,
    kind: "resume",
    text: `Resumed at step ${count(step)}`,
  }));
  const marked = alerts.filter(({ step }) => step !== null).slice(0, 50);
  return [
    ...resumes,
    ...marked.map(({ step, message }) => ({ run: name, step, kind: "alert", text: message.split("\n")[0] })),
  ];
}

// Each run has its `name`, `colour`, `tags`, `alerts` and `news`.
export function showCharts(runs) {
  const tags = [...new Set(runs.flatMap((run) => [...run.tags.main, ...run.tags.scalars]))];
  const zoom = choices
    .one("zoom")
    ?.match(/^(-?\d+),(-?\d+)$/)
    ?.slice(1)
    .map(Number);
  const found = matching(tags, choices.one("search"));
  const [hardware, scalars] = [found.filter(isHardware), found.filter((tag) => !isHardware(tag))];
  const mainHardware = [
    ...choices.several("hardware"),
    PACE,
    ...MAIN_HARDWARE.map((tag) => `hardware/${tag}`),
  ];
  byId("charts").hidden = !tags.length;
  byId("hardware").hidden = !hardware.length;
  showControls(runs, tags, zoom);
  const prefixOf = (tag) => (tag.includes("/") ? `${tag.split("/")[0]}/` : "No prefix");
  const cards = [
    ...showGroups(
      byId("scalar"),
      "scalar",
      grouped(scalars, PINNED, choices.several("scalar"), prefixOf),
      card,
      () => true,
    ),
    ...showGroups(
      byId("hardware").lastElementChild,
      "hardware",
      grouped(hardware, MAIN, mainHardware, (tag) => `${tag.split("/")[1]}/`),
      card,
      (title) => title === MAIN || Boolean(choices.one("search")),
    ),
  ];
  const [marks, smooth] = [
    runs.flatMap(marksOf),
    Math.min(Math.max(Number(choices.one("smooth")) || 0, 0), 3),
  ];
  for (const [tag, each] of cards) {
    setText(each.pin, choices.several(pinParameter(tag)).includes(tag) ? "Unpin" : "Pin");
    const having = runs.filter((run) => run.tags.scalars.includes(tag));
    const own = having.map((run) => run.tags.axes).find((axes) => Object.hasOwn(axes, tag))?.[tag];
    const axis = choices.one("x") || (own === undefined ? "step" : `tag:${own}`);
    const whose = having.map(({ name, colour, tags: { ranks } }) => ({ name, colour, ranks }));
    const question = {
      tag,
      axis,
      zoom,
      smooth,
      rank: choices.one("rank"),
      runs: whose,
      namesRuns: runs.length > 1,
    };
    const lines = isInView(each)
      ? each.loader.want(question, having.map((run) => run.news).join())
      : each.loader.kept(question);
    each.show(lines, marks, axis, choices.wasMade("log"));
  }
}

for (const id of ["search", "x", "rank", "smooth", "log"]) choices.bind(byId(id));
byId("unzoom").addEventListener("click", () => zoomTo(null));
