// What stands around the table: its filter, the keys to group by, what is drawn, and what is left out.

import { asRefusal, everyRun } from "./api.js";
import * as choices from "./choices.js";
import { legendItem, LOOKS } from "./colours.js";
import { button, byId, html, onceReached, refill, say, setText, showOptions } from "./dom.js";
import { count } from "./format.js";
import { hideGroup, showGroups, verdictOf } from "./groups-table.js";
import { period } from "./known.js";
import { Loader } from "./loader.js";
import { howMany, moreButton } from "./more.js";
import { chooseRuns, NOTES, showRuns } from "./runs-table.js";
import { changeResult } from "./table.js";
import { isHardware, matching, resultOf } from "./tags.js";

const SETTINGS_AT_FIRST = 20;

const filtered = new Loader((query) => everyRun(query).catch(asRefusal));
const keySelects = [...byId("runs").querySelectorAll(".key")];
let kept = null;

// The last answer stays while the reader types on.
function keptRuns(status, results) {
  const [filter, summary] = [choices.one("filter")?.trim(), results.map(({ tag }) => tag)];
  const states = status?.runs.map((run) => [run.name, run.state]).sort();
  kept = filter ? (filtered.want({ filter, summary }, `${period()} ${states}`) ?? kept) : null;
  return kept;
}

function showKeys(differing, reports) {
  const labels = reports
    .flatMap((run) => Object.keys(run.labels))
    .filter((key) => ![...NOTES, "name"].includes(key));
  const options = [["", "nothing"], ...[...new Set([...labels, ...differing])].map((key) => [key, key])];
  const keys = choices.several("group");
  keySelects.forEach((select, place) => {
    select.parentElement.hidden = place > keys.length || (options.length < 2 && !keys.length);
    showOptions(select, options, keys[place] ?? "");
  });
}

// The table may have scrolled away from what is ticked, or a filter may hide it.
function showLegend({ runs, names, groups }) {
  const drawn = (groups?.drawn ?? runs).map(({ id, name, look }) => [name, look, id]);
  const remove = (name, id) =>
    groups ? hideGroup(id, true) : chooseRuns(choices.toggled(names, name, false));
  const left = (groups?.wanted ?? names.length) - drawn.length;
  refill(byId("legend"), [drawn, names, left], () => [
    ...drawn.map(([name, look, id]) =>
      legendItem(
        name,
        look,
        button("×", () => remove(name, id), { "aria-label": `Untick ${name}` }),
      ),
    ),
    groups &&
      drawn.length &&
      html("li", { class: "empty" }, "Each is the mean of its runs ± one standard deviation."),
    !groups &&
      drawn.length > 1 &&
      html(
        "li",
        {},
        button("Untick all", () => chooseRuns([])),
      ),
    drawn.length === LOOKS &&
      html(
        "li",
        { class: "note" },
        `At most ${LOOKS} are drawn${left > 0 ? `, which leaves out ${count(left)}` : ""}.`,
      ),
  ]);
}

const unevenness = ({ name, uneven }) =>
  uneven && `${name} compares runs of different lengths, from step ${uneven.map(count).join(" to ")}.`;

export function showStudy(page) {
  const { status, reports, listed, runs, groups, results } = page;
  const chosen = keptRuns(status, results);
  const names = new Set(chosen?.runs.map((run) => run.name));
  const shown = [...reports.values()].filter((run) => !chosen || names.has(run.name));
  const { differing = [], columns = [] } = chosen ?? listed ?? {};
  const settings = differing.slice(0, howMany("settings", SETTINGS_AT_FIRST));
  if (groups) showGroups(groups, results);
  else showRuns(shown, settings, { ...page, listed: chosen ?? listed });
  const total = `${count(reports.size)}${listed ? "" : " so far"}`;
  const title = `Runs (${chosen ? `${count(shown.length)} of ` : ""}${total})`;
  setText(byId("runs-title"), groups ? `${title} in groups (${count(groups.all.length)})` : title);
  say(byId("refusal"), chosen?.refusal ?? groups?.refusal);
  const remarks = (groups?.columns ?? columns)
    .flatMap((each) => [verdictOf(each), unevenness(each)])
    .filter(Boolean);
  const left = groups ? 0 : differing.length - settings.length;
  refill(byId("remarks"), [remarks, left], () => [
    remarks.join(" "),
    moreButton("settings", left, "settings"),
  ]);
  showKeys(differing, shown);
  showLegend(page);
  const tags = [...new Set(runs.flatMap((run) => run.tags.scalars))].filter((tag) => !isHardware(tag));
  const offered = matching(onceReached(byId("new-column"), tags));
  refill(byId("tag-names"), offered, () => offered.map((value) => html("option", { value })));
}

byId("new-column").addEventListener("change", ({ target }) => {
  if (target.value.trim()) changeResult(null, resultOf(target.value.trim()).text);
  target.value = "";
});
for (const select of keySelects) {
  select.addEventListener("change", () => {
    const group = keySelects.map(({ value }) => value).filter(Boolean);
    choices.choose({ group, hide: null, y: null }, { newEntry: true });
  });
}
