// The rows and columns of the table of runs.

import * as choices from "./choices.js";
import { LOOKS } from "./colours.js";
import { ago, count, duration, naturally, number, shortSetting } from "./format.js";
import { isAlive } from "./known.js";
import { resultColumns, showTable } from "./table.js";

export const NOTES = ["note", "notes"];

function* flattened(settings, prefix = "") {
  for (const [key, value] of Object.entries(settings)) {
    if (value && Object.getPrototypeOf(value) === Object.prototype)
      yield* flattened(value, `${prefix}${key}.`);
    else yield [prefix + key, value];
  }
}

// By the key that the daemon gives it.
function settingOf({ config, labels }, key) {
  for (const settings of [labels, config, { config, labels }])
    for (const [each, value] of flattened(settings)) if (each === key) return value;
}

function resultColumn(column, listed) {
  const { tag, way } = column.result;
  const summaryOf = (run) => (Object.hasOwn(run.summary ?? {}, tag) ? run.summary[tag] : {});
  const ending = (run) => {
    if (!run.non_finite?.includes(tag)) return "";
    const { last } = summaryOf(run); // finite if a report judges the run at an earlier step
    return Number.isFinite(last) ? " (later not finite)" : way === "last" ? "" : ` (ends in ${last})`;
  };
  return {
    ...column,
    best: ["min", "max"].includes(way) ? way : listed?.columns.find((each) => each.tag === tag)?.best,
    value: (run) => summaryOf(run)[way],
    text: (value, run) => number(Number(value)) + ending(run),
  };
}

// Live runs go by name, as their times change.
const byAge = (a, b) =>
  isAlive(b) - isAlive(a) || (isAlive(a) ? naturally(a.name, b.name) : b.last_seen - a.last_seen);

export const chooseRuns = (names) => choices.choose({ run: names.length ? names : "" });

export function showRuns(reports, settings, { listed, names, runs, results }) {
  const looks = new Map(runs.map(({ name, look }) => [name, look]));
  const rows = reports.toSorted(byAge).map((run) => ({
    ...run,
    id: run.name,
    look: looks.get(run.name),
    changes: choices.onlyRuns(run.name),
    tick: (isOn) => chooseRuns(choices.toggled(names, run.name, isOn)),
  }));
  const notes = NOTES.filter((key) => reports.some(({ labels }) => key in labels));
  const columns = [
    { id: "name", title: "Run", value: (run) => run.name },
    ...resultColumns(results).map((column) => resultColumn(column, listed)),
    { id: "state", title: "State", value: (run) => run.state, text: String },
    { id: "step", title: "Step", value: (run) => run.step, text: count },
    reports.some(isAlive) && {
      id: "left",
      title: "Time left",
      value: (run) => run.eta_seconds,
      text: duration,
    },
    ...[...new Set([...settings, ...notes])].map((key) => ({
      id: `config:${key}`,
      title: key,
      value: (run) => settingOf(run, key),
      text: shortSetting,
    })),
    { id: "seen", title: "Last seen", value: (run) => run.last_seen, text: ago },
  ];
  showTable(rows, columns.filter(Boolean), (all) => chooseRuns(all.slice(0, LOOKS).map(({ name }) => name)));
}
