// What is known of the runs: the daemon's list of them, and the tags and alerts of the chosen ones.

import { ask, everyRun } from "./api.js";
import { Loader } from "./loader.js";

const LISTING_MS = 30_000;
const NO_TAGS = {
  scalars: [],
  text: [],
  images: [],
  audio: [],
  histograms: [],
  main: [],
  ranks: [],
  axes: {},
  earlier: {},
  resumes: [],
};

const listing = new Loader((summary) => everyRun({ summary }));
const current = new Loader(({ match, summary }) => everyRun({ match, summary }));
const details = new Map();
let listed = null;
let fresh = [];

export const isAlive = (run) => ["running", "stalled"].includes(run.state);

export const period = () => Math.floor(Date.now() / LISTING_MS);

// Another logger can give its points any time and step, so their growth may not show in the run's report.
const newsOf = (run) =>
  JSON.stringify(run && [run.state, run.step, run.last_seen, run.state === "unknown" && period()]);

export const newsOfAll = (status) => (status?.runs ?? []).map(newsOf).sort().join() + period();

// Listing all runs is costly, so the recent and the chosen ones are asked for apart, and more often.
// `listed` is null until all are known.
export function knownRuns(status, mayAsk, names, results) {
  const recent = status?.runs ?? [];
  const summary = [...new Set(results.map(({ tag }) => tag))];
  if (mayAsk && status && !status.daemon.indexing) {
    const recentNames = recent.map((run) => run.name).sort();
    listed = listing.want(summary, `${period()} ${recentNames}`) ?? listed;
    const match = [...new Set([...names, ...recentNames])].slice(0, 100).sort();
    const answer = match.length ? current.want({ match, summary }, newsOfAll(status)) : { runs: [] };
    fresh = answer?.runs ?? fresh.filter(({ name }) => match.includes(name));
  }
  const reports = new Map();
  for (const run of [...(listed?.runs ?? []), ...fresh, ...recent])
    reports.set(run.name, { ...reports.get(run.name), ...run });
  return { reports, listed };
}

async function everyAlert(run) {
  const pages = [];
  for (let after = 0; after !== null; after = pages.at(-1)?.next ?? null)
    pages.push(await ask("alerts", { run, after, limit: 1000 }));
  return pages.flatMap((page) => page?.alerts ?? []);
}

// `looks` has each chosen run's, by name.
export function chosenRuns(status, wantsAlerts, looks, reports) {
  for (const name of details.keys()) if (!looks.has(name)) details.delete(name);
  return [...looks].map(([name, look]) => {
    if (!details.has(name)) {
      const tags = new Loader(async (run) => (await ask("tags", { run })) ?? NO_TAGS);
      details.set(name, { tags, alerts: new Loader(everyAlert) });
    }
    const [{ tags, alerts }, report] = [details.get(name), reports.get(name)];
    const alertTimes = status?.alerts.filter(({ run }) => run === name).map(({ time }) => time);
    const [news, known] = [newsOf(report), tags.want(name, newsOf(report))];
    return {
      name,
      look,
      report,
      news,
      tags: known ?? NO_TAGS,
      isKnown: Boolean(known),
      isAbsent: known === NO_TAGS && !report,
      alerts: (wantsAlerts && alerts.want(name, `${news} ${alertTimes}`)) || [],
    };
  });
}
