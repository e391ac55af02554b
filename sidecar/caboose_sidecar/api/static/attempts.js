// A run's launches on a timeline, with where their hours went, what each changed, and its forks.

import { ask } from "./api.js";
import * as choices from "./choices.js";
import { byId, html, refill, styled } from "./dom.js";
import { count, duration, number, shortSetting } from "./format.js";
import { Loader } from "./loader.js";
import { howMany, moreButton } from "./more.js";
import { badge } from "./summary.js";

const AT_FIRST = 6;
const APART = "not counted";

// `NAME@N` is shown among all the launches of NAME.
const loader = new Loader(async (run, isWanted) => {
  const own = await ask("attempts", { run }, isWanted);
  return own && own.run !== run ? ask("attempts", { run: own.run }, isWanted) : own;
});

const link = (text, names, attributes = {}) =>
  choices.follow(html("a", attributes, html("bdi", {}, text)), () => choices.onlyRuns(names));

const forkOf = ({ run, step }) => ["Forked from ", link(run, run), ` at step ${count(step)}`];

function beginningOf({ attempt, parent, starts_over, resumed_at, has_trained, is_guess }) {
  if (parent) return forkOf(parent);
  if (attempt === 1) return ["Began"];
  if (!has_trained) return ["Added no results"];
  const resumed = resumed_at === null ? "Went on" : `Resumed at step ${count(resumed_at)}`;
  return [starts_over ? "Started over" : resumed, is_guess && " (by Caboose's guess)"];
}

// The parts of a bar are in proportion, but not in the order of time.
function bar({ started, ended }, seconds, [first, last]) {
  const share = (length) => `${(100 * length) / (last - first || 1)}%`;
  const parts = Object.entries(seconds ?? { unaccounted: 1 })
    .filter(([part, length]) => part !== "down" && length > 0)
    .map(([part, length]) =>
      styled(html("i", { "data-part": part, title: seconds ? `${part}: ${duration(length)}` : APART }), {
        flexGrow: (length / Object.values(seconds ?? [1]).reduce((sum, each) => sum + each)) * 1000,
      }),
    );
  const place = { marginLeft: `min(${share(started - first)}, 100% - 3px)`, width: share(ended - started) };
  return html("div", { class: "lane" }, styled(html("span", {}, ...parts), place));
}

function launchItem(launch, { run, launches, earlier }, account, shownName) {
  const { attempt, state, step, started, ended, changed } = launch;
  const name = attempt === launches.length ? run : `${run}@${attempt}`;
  const shownAs = (value) => (value === null ? "none" : shortSetting(value));
  const changes = Object.entries(changed).map(
    ([key, values]) => `${key} from ${values.map(shownAs).join(" to ")}`,
  );
  const results = Object.entries(earlier)
    .filter(([, result]) => result.attempt === attempt)
    .map(([tag, { last }]) => `${tag} ${number(Number(last))}`);
  const isShown = [name, `${run}@${attempt}`].includes(shownName);
  const seconds = account?.attempts.find((each) => each.attempt === attempt)?.seconds;
  return html(
    "li",
    {},
    html(
      "p",
      {},
      link(`Attempt ${attempt}`, name, { title: name, "aria-current": isShown }),
      badge(state),
      html("span", {}, ...beginningOf(launch), step !== null && `, reached step ${count(step)}`, "."),
      html("small", {}, `${new Date(1000 * started).toLocaleString()}, for ${duration(ended - started)}`),
      name !== run &&
        link("Compare", [run, name], { "aria-label": `Compare attempt ${attempt} with the present` }),
    ),
    bar(launch, seconds, [launches[0].started, Math.max(...launches.map((each) => each.ended))]),
    changes.length > 0 && html("p", { class: "changes" }, `Changed ${changes.join("; ")}.`),
    results.length > 0 &&
      html("p", { class: "changes" }, `Results of its settings only: ${results.join("; ")}.`),
  );
}

function hoursOf({ seconds, attempts }, launches) {
  const item = (part, text) => html("li", {}, html("i", { "data-part": part }), text);
  const isApart = ({ attempt }) => !attempts.some((each) => each.attempt === attempt);
  return [
    ...Object.entries(seconds).map(
      ([part, length]) => length > 0 && item(part, `${part} ${duration(length)}`),
    ),
    launches.some(isApart) && item("unaccounted", APART),
  ];
}

// `reports` are those of all runs, by name.
export function showAttempts(run, account, reports) {
  const forks = run ? [...reports.values()].filter(({ parent }) => parent?.run === run.name) : [];
  const hasPast = run && (run.report.attempts > 1 || run.report.parent || /@\d+$/.test(run.name));
  const timeline = hasPast ? loader.want(run.name, run.news) : null;
  const launches = timeline?.launches.slice(-howMany("attempts", AT_FIRST)) ?? [];
  const forked = forks.map(({ name, parent }) => [name, parent.step]);
  byId("attempts").hidden = !launches.length && !forks.length;
  refill(byId("attempts").lastElementChild, [run?.name, launches, timeline?.earlier, account, forked], () => [
    timeline && moreButton("attempts", timeline.launches.length - launches.length, "of the earlier attempts"),
    html(
      "ul",
      { class: "launches" },
      ...launches.map((each) => launchItem(each, timeline, account, run.name)),
    ),
    timeline && account && html("ul", { class: "legend" }, ...hoursOf(account, launches)),
    ...forked.map(([name, step]) =>
      html(
        "p",
        {},
        link(name, name),
        ` was forked from it at step ${count(step)}. `,
        link("Compare", [run.name, name]),
      ),
    ),
  ]);
}
