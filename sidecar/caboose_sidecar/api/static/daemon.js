// Asks for `/status`, and says when what the page shows is old.

import { get, Refused } from "./api.js";
import { byId, html, keyed, say, setText } from "./dom.js";
import { count } from "./format.js";

const POLL_MS = 2000;
const OLD_MS = 2500; // for which a question has gone unanswered
const READINGS = [
  ["cpu/percent", (value) => `CPU ${value.toFixed(0)}%`],
  ["ram/used_gib", (value) => `RAM ${value.toFixed(1)} GiB`],
  ["gpu/utilization_percent", (value) => `GPU ${value.toFixed(0)}%`],
  ["gpu/memory_percent", (value) => `GPU memory ${value.toFixed(0)}%`],
  ["disk/available_gib", (value) => `Disk ${value.toFixed(0)} GiB free`],
];

let answeredAt = new Date();
let outage = null; // why the status is not current
let troubles = {};

function causeOf(error) {
  if (!(error instanceof Refused)) return "The daemon is unreachable";
  return `${error.status ? "The daemon" : "A proxy"} answers: ${error.message}`;
}

function showBanner() {
  const partial = troubles.error ? causeOf(troubles.error) : troubles.isOld && "The daemon is slow";
  const text = outage
    ? `${outage}. What is shown is old, from ${answeredAt.toLocaleTimeString()}. Trying again…`
    : partial && `${partial}. Some of what is shown is old or missing. Trying again…`;
  say(byId("outage"), text);
  document.body.classList.toggle("old", Boolean(outage));
}

function showOutage(cause) {
  outage = cause;
  showBanner();
}

// Those of the other answers.
export function showTroubles(found) {
  troubles = found;
  showBanner();
}

function showIndexing(indexing) {
  byId("indexing").hidden = !indexing;
  if (!indexing) return;
  const share = indexing.done_bytes / Math.max(indexing.total_bytes, 1);
  const progress = `${Math.floor(100 * share)}% of ${count(Math.ceil(indexing.total_bytes / 1e6))} MB`;
  setText(
    byId("indexing").querySelector("span"),
    `Indexing event files: ${progress}. Runs appear as they are read.`,
  );
  byId("indexing").querySelector("progress").value = share;
}

function show({ hardware, daemon }) {
  const readings = READINGS.flatMap(([tag, form]) => {
    const value = hardware.readings[`hardware/${tag}`]?.value;
    return Number.isFinite(value) ? [form(value)] : [];
  });
  setText(byId("host"), readings.join("  ·  "));
  byId("tensorboard").hidden = !daemon.tensorboard;
  if (daemon.tensorboard) byId("tensorboard").href = daemon.tensorboard;
  keyed(byId("problems"), daemon.problems, (problem) => html("li", { class: "banner" }, problem));
  showIndexing(daemon.indexing);
}

// Never returns. A hidden page asks nothing, and so keeps no daemon alive.
export async function follow(onStatus) {
  let wake = () => {};
  document.addEventListener("visibilitychange", () => wake());
  while (true) {
    const began = performance.now();
    if (!document.hidden) {
      const watchdog = setTimeout(() => showOutage("The daemon does not answer"), OLD_MS);
      try {
        const status = await get("status", {}, { "Caboose-Page": "visible" });
        showOutage(null);
        answeredAt = new Date();
        show(status);
        onStatus(status);
      } catch (error) {
        showOutage(causeOf(error));
      }
      clearTimeout(watchdog);
    }
    await new Promise((resolve) => {
      wake = resolve;
      setTimeout(resolve, Math.max(POLL_MS, Math.min(4 * (performance.now() - began), 5000)));
    });
  }
}
