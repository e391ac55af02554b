// The head of a run that is chosen alone: its state, progress, labels and notes; and its config and origin.

import * as choices from "./choices.js";
import { byId, html, keyed, setText } from "./dom.js";
import { count, number, setting } from "./format.js";
import { NOTES } from "./runs-table.js";

export const badge = (state) => html("span", { class: "badge", "data-state": state }, state);

const isOpen = Object.fromEntries(
  ["config", "origin"].map((id) => [id, choices.bindOpen(byId(id), id, () => false)]),
);

function phaseBar([phase, { step, total, epoch }]) {
  const position = count(step) + (total ? ` / ${count(total)}` : "");
  return html(
    "div",
    { class: "phase" },
    html("bdi", {}, phase),
    html("span", {}, position, epoch !== null && ` · epoch ${number(epoch, 3)}`),
    total > 0 && html("progress", { max: total, value: step, "aria-label": phase }),
  );
}

function partsOf(report) {
  const states = [...Map.groupBy(report.ranks, (rank) => rank.state)];
  const facts = [
    report.step !== null && `step ${count(report.step)}`,
    report.ranks.length > 1 &&
      `ranks: ${states.map(([state, ranks]) => `${ranks.length} ${state}`).join(", ")}`,
    ...Object.entries(report.dropped).map(([reason, dropped]) => `dropped ${count(dropped)} (${reason})`),
  ];
  const labels = Object.entries(report.labels).filter(([key]) => !NOTES.includes(key));
  const label = ([key, value]) =>
    html("span", { class: "badge label" }, html("bdi", {}, `${key}=${setting(value)}`));
  const title = [html("h2", {}, report.name), badge(report.state), ...labels.map(label)];
  return [
    html("div", { class: "title" }, ...title, html("span", {}, facts.filter(Boolean).join(" · "))),
    ...NOTES.map((key) => key in report.labels && html("p", { class: "words" }, setting(report.labels[key]))),
    html("div", { class: "phases" }, ...Object.entries(report.ranks[0]?.progress ?? {}).map(phaseBar)),
  ].filter(Boolean);
}

export function showSummary(run) {
  const report = run?.report;
  byId("run").hidden = !report;
  document.title = report ? `${report.name} (${report.state}) · Caboose` : "Caboose";
  const parts = report ? partsOf(report) : [];
  keyed(
    byId("run"),
    parts.map((part, place) => place + part.textContent),
    (_, place) => parts[place],
  );
  for (const id of ["config", "origin"]) {
    byId(id).hidden = !Object.keys(report?.[id] ?? {}).length;
    setText(byId(id).lastChild, isOpen[id]() && report ? JSON.stringify(report[id], null, 2) : "");
  }
}
