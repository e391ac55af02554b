// What is shown of a run that is chosen alone: its state, diagnosis, alerts, config, origin and console.

import { ask } from "./api.js";
import * as choices from "./choices.js";
import { byId, html, keyed, refill, setText } from "./dom.js";
import { ago, count, duration, number } from "./format.js";
import { Loader } from "./loader.js";
import { badge } from "./runs-table.js";
import { CONSOLE_TAGS } from "./samples.js";

const ALERTS_AT_FIRST = 3;
const CONSOLE_RECORDS = 500;
const DEATHS = ["failed", "killed"];

const diagnoses = new Loader((run, isWanted) => ask("diagnosis", { run }, isWanted), 5000);
const consoles = new Loader(async ({ run, tags }, isWanted) => {
  const records = [];
  for (const tag of tags) {
    const query = { run, tag, history: "all" };
    const times =
      (await ask("text", { ...query, values: false }, isWanted))?.times.toSorted((a, b) => a - b) ?? [];
    const last = await ask("text", { ...query, since: times.at(-CONSOLE_RECORDS) }, isWanted);
    records.push(
      ...(last?.times ?? []).map((time, index) => [time, String(last.values[index]).replace(/\n$/, "")]),
    );
  }
  return records
    .toSorted((a, b) => a[0] - b[0])
    .map(([, text]) => text)
    .join("\n");
});
const isOpen = Object.fromEntries(
  ["config", "origin", "console"].map((id) => [id, choices.bindOpen(byId(id), id, () => false)]),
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

function summary(report) {
  const states = Map.groupBy(report.ranks, (rank) => rank.state);
  const facts = [
    report.step !== null && `step ${count(report.step)}`,
    report.step_seconds && `${duration(report.step_seconds)} a step`,
    report.eta_seconds && `about ${duration(report.eta_seconds)} left`,
    report.attempts > 1 && `attempt ${report.attempts}`,
    report.ranks.length > 1 &&
      `ranks: ${[...states].map(([state, ranks]) => `${ranks.length} ${state}`).join(", ")}`,
    ...Object.entries(report.dropped).map(([reason, dropped]) => `dropped ${count(dropped)} (${reason})`),
  ];
  const title = [
    html("h2", {}, report.name),
    badge(report.state),
    html("span", {}, facts.filter(Boolean).join(" · ")),
  ];
  return [
    html("div", { class: "title" }, ...title),
    html("div", { class: "phases" }, ...Object.entries(report.ranks[0]?.progress ?? {}).map(phaseBar)),
    // That of a failure is with its alert.
    report.reason && report.state !== "failed" && html("pre", { class: "card", tabindex: 0 }, report.reason),
  ].filter(Boolean);
}

function findingCard({ kind, step, message, advice, evidence }) {
  const [first, ...figures] = message.split("\n");
  return html(
    "div",
    { class: "card finding" },
    html(
      "p",
      { title: evidence.line ?? "" },
      html("b", {}, kind),
      step !== null && html("small", {}, `step ${count(step)}`),
      first,
    ),
    html("p", { class: "empty" }, figures.join(" ")),
    html("p", {}, advice),
  );
}

function showDiagnosis(diagnosis) {
  const split = Object.entries(diagnosis?.time_split ?? {}).map(
    ([name, share]) => `${name} ${Math.round(100 * share)}%`,
  );
  byId("diagnosis").hidden = !split.length && !diagnosis?.findings.length;
  refill(byId("diagnosis"), [split, diagnosis?.findings], () => [
    ...(diagnosis?.findings ?? []).map(findingCard),
    split.length &&
      html(
        "p",
        { class: "empty" },
        diagnosis.findings.length ? "" : "Nothing wrong was found. ",
        `Its time: ${split.join(", ")}.`,
      ),
  ]);
}

function alertItem({ rank, kind, message, attempt }, attempts) {
  const [first, ...rest] = message.trimEnd().split("\n");
  const whose = [rank > 0 && `rank ${rank}`, attempt && attempt < attempts && `attempt ${attempt}`]
    .filter(Boolean)
    .join(", ");
  const line = [
    html("b", {}, kind),
    whose && html("small", {}, whose),
    html("span", {}, first),
    html("time"),
  ];
  const body = rest.length
    ? html("details", {}, html("summary", {}, ...line), html("pre", { tabindex: 0 }, rest.join("\n")))
    : html("div", {}, ...line);
  return html("li", { class: "card" }, body);
}

export function listAlerts(list, alerts, attempts) {
  const keys = alerts.map(({ run, rank, kind, time, subject }) =>
    JSON.stringify([run, rank, kind, time, subject, attempts]),
  );
  const items = keyed(list, keys, (_, place) => alertItem(alerts[place], attempts));
  alerts.forEach((alert, place) => setText(items.get(keys[place]).querySelector("time"), ago(alert.time)));
}

// The latest attempt's come first, and among those each cause before its effects. A daemon can learn of the
// death that brought down the others last of all, so there the diagnosis decides.
function showAlerts(alerts, attempts, diagnosis) {
  const blamed = diagnosis?.findings.find(({ evidence }) => "error" in evidence)?.rank;
  const lateness = ({ kind, rank }) => (DEATHS.includes(kind) ? 1 + (rank !== blamed) : 0);
  const ordered = alerts.toSorted(
    (a, b) => b.attempt - a.attempt || lateness(a) - lateness(b) || a.time - b.time,
  );
  const death = ordered.find((alert) => lateness(alert) && alert.attempt === attempts);
  const shown = ordered.filter(
    (alert, place) => choices.one("alerts") || place < ALERTS_AT_FIRST || alert === death,
  );
  listAlerts(byId("alerts").querySelector("ul"), shown, attempts);
  byId("alerts").hidden = !alerts.length;
  const button = byId("alerts").querySelector("button");
  button.hidden = shown.length === alerts.length && !choices.one("alerts");
  setText(button, choices.one("alerts") ? "Show fewer" : `Show ${alerts.length - shown.length} more`);
}

function showText(id, isThere, textOf) {
  const pre = byId(id).querySelector("pre");
  const follows = id === "console" && pre.scrollTop + pre.clientHeight >= pre.scrollHeight - 2;
  byId(id).hidden = !isThere;
  setText(pre, isOpen[id]() && isThere ? textOf() : "");
  if (follows) pre.scrollTop = pre.scrollHeight;
}

// `mayAsk` is false until the first charts are drawn, as those are wanted soonest.
export function showRun(run, mayAsk) {
  const report = run?.report;
  byId("run").hidden = !report;
  document.title = report ? `${report.name} (${report.state}) · Caboose` : "Caboose";
  const parts = report ? summary(report) : [];
  keyed(
    byId("run"),
    parts.map((part, place) => place + part.textContent),
    (_, place) => parts[place],
  );
  const diagnosis = run && mayAsk ? diagnoses.want(run.name, run.news) : diagnoses.kept(run?.name);
  showDiagnosis(diagnosis);
  showAlerts(run?.allAlerts ?? [], report?.attempts, diagnosis);
  for (const id of ["config", "origin"]) {
    showText(id, Object.keys(report?.[id] ?? {}).length, () => JSON.stringify(report[id], null, 2));
  }
  const tags = CONSOLE_TAGS.filter((tag) => run?.tags.text.includes(tag));
  showText("console", tags.length, () => consoles.want({ run: run.name, tags }, run.news) ?? "");
}

byId("alerts")
  .querySelector("button")
  .addEventListener("click", () => choices.choose({ alerts: choices.one("alerts") ? null : "all" }));
