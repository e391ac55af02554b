// The rows and columns of the table of groups, and what it may not be taken to prove.

import * as choices from "./choices.js";
import { LOOKS } from "./colours.js";
import { count, meanAndSpread } from "./format.js";
import { titleOf } from "./groups.js";
import { resultColumns, showTable } from "./table.js";

export const hideGroup = (id, isHidden) =>
  choices.choose({ hide: choices.toggled(choices.all("hide"), id, isHidden) });

function resultColumn(column, answers) {
  const { tag, way } = column.result;
  const { name, best } = answers.find((each) => each.tag === tag && each.statistic === way) ?? {};
  const text = (mean, { summary, runs }) => {
    const { std, n } = summary[name];
    return `${meanAndSpread(mean, std)}${n < runs.length ? ` (${n} of ${runs.length} runs)` : ""}`;
  };
  return { ...column, best, value: (group) => group.summary[name]?.mean, text };
}

export function verdictOf({ name, lead }) {
  if (!lead) return null;
  const titles = (keys) => keys.map(titleOf).join("; ");
  const doubts = [
    lead.within_spread_of.length &&
      `its lead over ${titles(lead.within_spread_of)} is within the spread between runs`,
    lead.too_few_runs.length && `there are too few runs to judge ${titles(lead.too_few_runs)}`,
  ].filter(Boolean);
  const verdict = doubts.length ? `but ${doubts.join(", and ")}` : "by more than the spread between runs";
  return `${titleOf(lead.group)} has the best ${name}, ${verdict}.`;
}

export function showGroups({ all, columns }, results) {
  const rows = all.map((group) => ({
    ...group,
    changes: choices.onlyRuns(group.runs.slice(0, LOOKS)),
    tick: (isOn) => hideGroup(group.id, !isOn),
  }));
  showTable(
    rows,
    [
      { id: "name", title: "Group", value: (group) => all.findIndex(({ id }) => id === group.id) },
      ...resultColumns(results).map((column) => resultColumn(column, columns)),
      { id: "runs", title: "Runs", value: (group) => group.runs.length, text: count },
      { id: "names", title: "Names", value: (group) => group.runs.join(", "), text: String },
    ],
    (drawn) => choices.choose({ hide: drawn.length ? null : all.map(({ id }) => id) }),
  );
}
