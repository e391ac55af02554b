// The alerts of a run, and those about hosts.

import * as choices from "./choices.js";
import { byId, html, keyed, refill, say, setText } from "./dom.js";
import { ago } from "./format.js";
import { howMany, moreButton } from "./more.js";

const AT_FIRST = 3;
const DEATHS = ["failed", "killed"];
const HOST_ALERT_SECONDS = 3600;

function item({ rank, kind, message, attempt, hidden }, attempts) {
  const [first, ...rest] = message.trimEnd().split("\n");
  const whose = [
    rank > 0 && `rank ${rank}`,
    attempt && attempts > 1 && `attempt ${attempt}`,
    hidden && "discarded",
  ]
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
  return html("li", { class: hidden ? "card discarded" : "card" }, body);
}

function list(parent, alerts, attempts) {
  const keys = alerts.map(({ run, rank, kind, time, subject, hidden }) =>
    JSON.stringify([run, rank, kind, time, subject, hidden, attempts]),
  );
  const items = keyed(parent, keys, (_, place) => item(alerts[place], attempts));
  alerts.forEach((alert, place) => setText(items.get(keys[place]).querySelector("time"), ago(alert.time)));
}

export function showHostAlerts(alerts) {
  const recent = alerts.filter(
    ({ run, time }) => run === null && Date.now() / 1000 - time < HOST_ALERT_SECONDS,
  );
  const shown = recent.slice(0, howMany("hosts", AT_FIRST));
  const [left, parent] = [recent.length - shown.length, byId("host-alerts")];
  list(parent.firstElementChild, shown);
  refill(parent.lastElementChild, left, () => [moreButton("hosts", left, "alerts")]);
}

// The latest attempt's come first, and among those each cause before its effects. A daemon can learn of the
// death that brought down the others last of all, so there the diagnosis decides.
export function showAlerts(run, diagnosis) {
  const [alerts, attempts] = [run?.alerts ?? [], run?.report.attempts];
  const blamed = diagnosis?.findings.find(({ evidence }) => "error" in evidence)?.rank;
  const lateness = ({ kind, rank }) => (DEATHS.includes(kind) ? 1 + (rank !== blamed) : 0);
  const ordered = alerts.toSorted(
    (a, b) => b.attempt - a.attempt || lateness(a) - lateness(b) || a.time - b.time,
  );
  const death = ordered.find((alert) => lateness(alert) && alert.attempt === attempts);
  const shown = ordered.filter(
    (alert, place) => choices.one("alerts") || place < AT_FIRST || alert === death,
  );
  list(byId("alerts").querySelector("ul"), shown, attempts);
  byId("alerts").hidden = !alerts.length;
  const left = alerts.length - shown.length;
  say(toggle, choices.one("alerts") ? "Show fewer" : left && `Show ${left} more`);
}

const toggle = byId("alerts").querySelector("button");
toggle.addEventListener("click", () => choices.choose({ alerts: choices.one("alerts") ? null : "all" }));
