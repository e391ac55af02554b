// The controls that hold for all charts.

import * as choices from "./choices.js";
import { COLOURS } from "./colours.js";
import { byId, onceReached, say, setText, showOptions } from "./dom.js";
import { count } from "./format.js";
import { axisOf, isHardware, matching } from "./tags.js";
import { inWords, shared } from "./zoom.js";

const MOST_TOGETHER = 2 * COLOURS;

// From a value of the parameter `chart`. Null unless that is a list of several tags.
export function tagsOfChart(text) {
  try {
    const tags = JSON.parse(text);
    return tags.length > 1 && tags.every((tag) => typeof tag === "string") ? tags : null;
  } catch {
    return null;
  }
}

// `found` are those of the `tags` that fit the search.
export function showControls(runs, tags, found) {
  const axes = matching(onceReached(byId("x"), tags).filter((tag) => !isHardware(tag)));
  showOptions(
    byId("x"),
    [["", "default"], ["step", "step"], ["time", "time"], ...axes.map((tag) => [`tag:${tag}`, tag])],
    choices.one("x") ? axisOf(choices.one("x")) : "",
  );
  const ranks = [...new Set(runs.flatMap((run) => run.tags.ranks))].sort((a, b) => a - b);
  showOptions(
    byId("rank"),
    [
      ["", "first"],
      ["all", "all"],
      ["mean", "mean and range"],
      ...ranks.map((rank) => [`${rank}`, `rank ${rank}`]),
    ],
    choices.one("rank") ?? "",
  );
  byId("rank").parentElement.hidden = !runs.length || (ranks.length < 2 && !choices.one("rank"));
  const power = Number(byId("smooth").value);
  setText(byId("span"), power && runs.length ? `${count(Math.round(10 ** power))} points` : "");
  const zoomed = shared() ? inWords(shared()) : choices.wasMade("y") && "Some values";
  say(byId("unzoom"), zoomed && `${zoomed}: show all`);
  const canJoin = choices.one("search")?.trim() && found.length > 1 && found.length <= MOST_TOGETHER;
  say(byId("together"), canJoin && `Draw these ${found.length} on one chart`);
  byId("together").onclick = () =>
    choices.choose({ chart: choices.toggled(choices.several("chart"), JSON.stringify(found), true) });
}

for (const id of ["search", "rank", "smooth", "logx"]) choices.bind(byId(id));
choices.bind(byId("x"), { zoom: null });
choices.bind(byId("log"), { y: null });
byId("unzoom").addEventListener("click", () => choices.choose({ zoom: null, y: null }, { newEntry: true }));
