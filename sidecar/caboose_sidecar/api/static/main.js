// Draws the page from the URL and the answers so far. Drawing it also asks for what is missing or old.

import { ask, everyRun, Refused } from "./api.js";
import { showCharts } from "./charts.js";
import * as choices from "./choices.js";
import { coloursOf } from "./colours.js";
import { follow } from "./daemon.js";
import { byId, setText } from "./dom.js";
import { Loader, loaders } from "./loader.js";
import { showRun } from "./one-run.js";
import { isAlive, MOST_CHOSEN, offerColumns, resultOf, showRuns } from "./runs-table.js";
import { showSamples } from "./samples.js";
import { isHardware } from "./tags.js";

const LISTING_MS = 30_000;
const FIRST_CHARTS_MS = 700;
const NO_TAGS = {
  scalars: [],
  text: [],
  images: [],
  histograms: [],
  main: [],
  ranks: [],
  axes: {},
  resumes: [],
};

let status = null;
let hasCharts = false;
const charted = Promise.withResolvers();
let listed = { runs: [], columns: [], differing: [] };
let kept = null;
const listing = new Loader((summary) => everyRun({ summary }));
const current = new Loader(({ match, summary }) => everyRun({ match, summary }));
const filtered = new Loader((filter) =>
  everyRun({ filter }).catch((error) => {
    if (!(error instanceof Refused && error.status < 500)) throw error;
    return { runs: [], differing: [], refusal: error.message };
  }),
);
const details = new Map();

const period = () => Math.floor(Date.now() / LISTING_MS);
// Another logger can give its points any time and step, so their growth may not show in the run's report.
const newsOf = (run) =>
  JSON.stringify(run && [run.state, run.step, run.last_seen, run.state === "unknown" && period()]);

// Listing all runs is costly, so the recent and the chosen ones are asked for apart, and more often.
function knownRuns(names, results) {
  const recent = status?.runs ?? [];
  const summary = results.map(({ tag }) => tag);
  let fresh = [];
  if (hasCharts && status && !status.daemon.indexing) {
    listed = listing.want(summary, `${period()} ${recent.map((run) => run.name).toSorted()}`) ?? listed;
    const match = [...new Set([...names, ...recent.map((run) => run.name)])].slice(0, 100).toSorted();
    const news = recent.map(newsOf).toSorted().join() + period();
    if (match.length) fresh = current.want({ match, summary }, news)?.runs ?? [];
  }
  const runs = new Map();
  for (const run of [...listed.runs, ...fresh, ...recent])
    runs.set(run.name, { ...runs.get(run.name), ...run });
  return runs;
}

// The last answer stays while the reader types on.
function keptRuns() {
  const filter = choices.one("filter")?.trim();
  const states = status?.runs.map((run) => [run.name, run.state]).toSorted();
  kept = filter ? (filtered.want(filter, `${period()} ${states}`) ?? kept) : null;
  return kept;
}

function chosenRun(name, report, colour) {
  if (!details.has(name)) {
    details.set(name, {
      tags: new Loader(async (run) => (await ask("tags", { run })) ?? NO_TAGS),
      alerts: new Loader(async (run) => (await ask("alerts", { run, limit: 1000 }))?.alerts),
    });
  }
  const { tags, alerts } = details.get(name);
  const news = newsOf(report);
  const alertTimes = status?.alerts.filter(({ run }) => run === name).map(({ time }) => time);
  const allAlerts = (hasCharts && alerts.want(name, `${news} ${alertTimes}`)) || [];
  const known = tags.want(name, news);
  const resumes = known?.resumes.length ?? 0;
  // Those from before the run started over are about other curves.
  const onCurves = allAlerts.filter(({ attempt }) => !(attempt < report?.attempts - resumes));
  return {
    name,
    report,
    colour,
    news,
    tags: known ?? NO_TAGS,
    isKnown: Boolean(known),
    allAlerts,
    alerts: onCurves,
  };
}

function draw() {
  choices.defaults.run ??= (status?.runs.find(isAlive) ?? status?.runs[0])?.name ?? null;
  const names = choices.wasMade("run")
    ? choices.several("run").slice(0, MOST_CHOSEN)
    : [choices.defaults.run].filter(Boolean);
  const results = (
    choices.wasMade("column") ? choices.several("column") : [choices.defaults.column].filter(Boolean)
  ).map(resultOf);
  const [reports, colours] = [knownRuns(names, results), coloursOf(names)];
  for (const name of details.keys()) if (!names.includes(name)) details.delete(name);
  const runs = names.map((name) => chosenRun(name, reports.get(name), colours.get(name)));
  const tags = [...new Set(runs.flatMap((run) => run.tags.scalars))].filter((tag) => !isHardware(tag));
  const loss = runs.find((run) => run.tags.main_loss)?.tags.main_loss;
  if (loss && !choices.defaults.column) {
    choices.defaults.column = `${loss}:min`;
    drawSoon();
  }

  showRuns([...reports.values()], listed, keptRuns(), { chosen: names, colours, results });
  offerColumns(tags);
  const alone = runs.length === 1 ? runs[0] : null;
  showRun(alone, hasCharts && status !== null);
  showCharts(runs.filter((run) => run.isKnown));
  showSamples(alone);
  const absent = runs.find((run) => run.isKnown && run.tags === NO_TAGS && !run.report);
  const isEmpty = status && !reports.size && !status.daemon.indexing;
  byId("no-run").hidden = !absent && !isEmpty;
  if (absent || isEmpty)
    setText(
      byId("no-run"),
      absent ? `There is no run “${absent.name}”.` : `No runs yet in ${status.logdir}.`,
    );
  if (document.querySelector("scalar-chart .line")) askForTheRest();
}

let isDue = false;

function drawSoon() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    draw();
  });
}

function askForTheRest() {
  if (!hasCharts) drawSoon();
  hasCharts = true;
  charted.resolve();
}

choices.onChange(drawSoon);
addEventListener("sight", drawSoon);
loaders.addEventListener("answer", drawSoon);
setTimeout(askForTheRest, FIRST_CHARTS_MS);
draw();
// With a run in the URL its first chart needs no status, which takes long in a large log directory.
if (choices.one("run")) await charted.promise;
await follow((answer) => {
  status = answer;
  drawSoon();
});
