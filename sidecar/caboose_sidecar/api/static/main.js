// Draws the page from the URL and the answers so far. Drawing it also asks for what is missing or old.

import { showCharts } from "./charts.js";
import * as choices from "./choices.js";
import { LOOKS, looksOf } from "./colours.js";
import { follow, showTroubles } from "./daemon.js";
import { byId, say } from "./dom.js";
import { groupsOf } from "./groups.js";
import { chosenRuns, isAlive, knownRuns, newsOfAll } from "./known.js";
import { loaders, takeTroubles } from "./loader.js";
import { resultOf } from "./tags.js";

const FIRST_CHARTS_MS = 700;

let status = null;
let showRest = null;
const charted = Promise.withResolvers();

const chosen = (name) =>
  choices.wasMade(name) ? choices.several(name) : [choices.defaults[name]].filter(Boolean);

// The runs that tell the groups' tags. The first charts wait for only two of each group.
function samplesOf({ drawn }) {
  const ends = drawn.flatMap(({ runs }) => [runs[0], runs.at(-1)]);
  const others = showRest ? drawn.flatMap(({ runs }) => runs.slice(0, LOOKS / drawn.length)) : [];
  return [...new Set([...ends, ...others])];
}

function draw() {
  choices.defaults.run ??= (status?.runs.find(isAlive) ?? status?.runs[0])?.name ?? null;
  const results = [
    ...new Map(
      chosen("column")
        .map(resultOf)
        .map((each) => [each.text, each]),
    ).values(),
  ];
  const groups = groupsOf(results, newsOfAll(status));
  const names = groups ? samplesOf(groups) : chosen("run");
  const looks = looksOf(names.slice(0, LOOKS));
  const { reports, listed } = knownRuns(status, showRest, [...looks.keys()], results);
  const runs = chosenRuns(status, showRest && !groups, looks, reports);
  const loss = runs.find((run) => run.tags.main_loss)?.tags.main_loss;
  if (loss && !choices.defaults.column) {
    choices.defaults.column = `${loss}:min`;
    drawSoon();
  }

  const known = runs.filter((run) => run.isKnown && !run.isAbsent);
  showCharts(known, groups);
  showRest?.({ status, reports, listed, names, runs, groups, results });
  const absent = runs.filter((run) => run.isAbsent).map(({ name }) => `There is no run “${name}”.`);
  const isEmpty = status && !reports.size && !status.daemon.indexing;
  say(byId("no-run"), absent.join(" ") || (isEmpty && `No runs yet in ${status.logdir}.`));
  showTroubles(takeTroubles());
  if (document.querySelector("scalar-chart .line")) charted.resolve();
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

choices.bind(byId("filter")); // the reader may type before the table's code has come
choices.onChange(drawSoon);
addEventListener("sight", drawSoon);
loaders.addEventListener("answer", drawSoon);
setTimeout(charted.resolve, FIRST_CHARTS_MS);
draw();
// The first charts are wanted soonest, so all else waits for them, its code included.
charted.promise
  .then(() => import("./rest.js"))
  .then(
    (rest) => {
      ({ showRest } = rest);
      drawSoon();
    },
    () => say(byId("refusal"), "Only the charts could be loaded. Reload the page for the rest."),
  );
// With a run in the URL its first chart needs no status, which takes long in a large log directory.
if (choices.one("run")) await charted.promise;
await follow((answer) => {
  status = answer;
  drawSoon();
});
