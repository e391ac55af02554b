// A run's console, and on top of the page the error that ended it.

import { ask } from "./api.js";
import * as choices from "./choices.js";
import { byId, refill, say, setText } from "./dom.js";
import { Loader } from "./loader.js";
import { howMany, moreButton } from "./more.js";

const LINES_AT_FIRST = 500;
const LINES_OF_ERROR = 15;

const [whole, ending] = [0, 1].map(() => new Loader((query, isWanted) => ask("console", query, isWanted)));
const isOpen = choices.bindOpen(byId("console"), "console", () => false);
const [earlier, pre] = byId("console").querySelectorAll("div, pre");
let shown = {};

function textOf(lines, attempts, namesRanks) {
  const texts = lines.map(({ attempt, rank, text }, place) => {
    const isNew = attempts > 1 && attempt && attempt !== lines[place - 1]?.attempt;
    return `${isNew ? `── attempt ${attempt} ──\n` : ""}${namesRanks ? `[rank ${rank}] ` : ""}${text}`;
  });
  return texts.join("\n");
}

// A command under `caboose run` has printed its error, and has only its status for a reason.
function showError(run) {
  const { state, reason, exit_status: status, attempts, ranks } = run?.report ?? {};
  const rank = ranks?.find((each) => each.state === state)?.rank;
  const query = status && state !== "finished" && { run: run.name, rank, last: LINES_OF_ERROR };
  const lines = (query && ending.want(query, run.news)?.lines) || [];
  const printed = lines.filter(({ attempt }) => attempt === attempts).map(({ text }) => text);
  const text = [...printed, reason?.trimEnd()].filter(Boolean).join("\n");
  const isNew = byId("error").textContent !== text;
  say(byId("error"), text);
  if (isNew) byId("error").scrollTop = byId("error").scrollHeight;
}

export function showConsole(run) {
  showError(run);
  byId("console").hidden = !run;
  const [rank, last] = [choices.one("rank")?.match(/^(\d+|all)$/)?.[0], howMany("console", LINES_AT_FIRST)];
  const whose = isOpen() && run && { run: run.name, rank };
  const answer = whose && whole.want({ ...whose, last }, run.news);
  // While more of the same console loads, the text stays.
  if (!answer && shown.whose === JSON.stringify(whose)) return;
  const { lines = [], count = 0 } = answer || {};
  const fromEnd = pre.scrollHeight - pre.scrollTop;
  const follows = fromEnd <= pre.clientHeight + 2;
  const text = textOf(lines, run?.report.attempts, rank === "all");
  setText(
    pre,
    answer && !count ? `Nothing of ${rank >= 0 ? `rank ${rank}'s` : "its"} console was stored.` : text,
  );
  refill(earlier, count - lines.length, () => [
    moreButton("console", count - lines.length, "of the earlier lines"),
  ]);
  if (follows || last !== shown.last) pre.scrollTop = pre.scrollHeight - (follows ? 0 : fromEnd);
  shown = { whose: JSON.stringify(whose), last };
}
