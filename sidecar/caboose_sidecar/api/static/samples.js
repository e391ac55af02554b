// A run's texts, tables, images, sounds and histograms, each with a slider over its steps.

import { ask } from "./api.js";
import { BODIES } from "./bodies.js";
import * as choices from "./choices.js";
import { byId, html, isInView, refill, setText } from "./dom.js";
import { count } from "./format.js";
import { bins, overSteps } from "./histograms.js";
import { Loader } from "./loader.js";
import { howMany, moreButton, showSome } from "./more.js";
import { extent } from "./scale.js";
import { matching } from "./tags.js";

const AT_FIRST = 64; // of one step
const KINDS = [...Object.keys(BODIES), "histograms"];
const NOTHING = { steps: [], times: [], values: [] };

// The parameter `at` has `STEP:TAG` for each slider that is not at its end.
const isAbout = (tag) => (entry) => entry.slice(entry.indexOf(":") + 1) === tag;

function card(key) {
  const [kind, tag] = JSON.parse(key);
  const readout = html("span", { class: "readout" });
  const slider = html("input", { type: "range", min: 0, "aria-label": `Step of ${tag}` });
  const body = html("div", { class: "sample", tabindex: 0, role: "group", "aria-label": tag });
  const spread = kind === "histograms" && overSteps(tag);
  const head = spread ? spread.element : html("h3", {}, tag);
  const element = html(
    "article",
    { class: "card" },
    head,
    html("div", { class: "caption" }, slider, readout),
    body,
  );
  const load = async (query, isWanted) => (await ask(kind, query, isWanted)) ?? NOTHING;
  const [places, values] = [new Loader(load), new Loader(load)];
  let steps = [];
  slider.addEventListener("input", () => {
    const others = choices.several("at").filter((entry) => !isAbout(tag)(entry));
    choices.choose({
      at: slider.value === slider.max ? others : [...others, `${steps[slider.value]}:${tag}`],
    });
  });

  element.show = (run) => {
    const whose = { run: run.name, tag, rank: choices.one("rank")?.match(/^\d+$/)?.[0] };
    const [question, isSeen] = [{ ...whose, values: false }, isInView(element)];
    const known = isSeen ? places.want(question, run.news) : places.kept(question);
    const range = spread && extent(spread.show(whose, run.news, isSeen)).filter(Number.isFinite);
    steps = [...new Set(known?.steps.map(String))];
    const wanted = parseInt(choices.several("at").find(isAbout(tag)));
    const place = Math.max(
      steps.findLastIndex((step) => !(Number(step) > wanted)),
      0,
    );
    const step = steps[place];
    Object.assign(slider, { max: steps.length - 1, hidden: steps.length < 2 }).value = place;
    const times = known?.times.filter((_, index) => String(known.steps[index]) === step) ?? [];
    const most = howMany(`samples:${tag}`, AT_FIRST);
    const query = { ...whose, start: step, end: step, since: times.at(-most) };
    const answer = step === undefined ? known : values.want(query, `${times.length} ${times.at(-1)}`);
    const none = known && (whose.rank ? `Rank ${whose.rank} has not logged this` : "Nothing of it shows");
    const amount = times.length > 1 ? `${count(times.length)} at ` : "";
    setText(readout, step === undefined ? (none ?? "") : `${amount}step ${count(BigInt(step))}`);
    // While another step of the same run loads, the last stays dimmed, so that the page does not jump.
    body.ariaBusy = !answer;
    if (!answer && known) return;
    refill(body, [answer, range, choices.all("more").filter((name) => name.endsWith(tag))], () => [
      moreButton(`samples:${tag}`, times.length - most, "of the earlier ones"),
      ...(answer?.values.slice(-most) ?? []).map((value) =>
        spread ? bins(value, range) : BODIES[kind](value, tag),
      ),
    ]);
  };
  return element;
}

export function showSamples(run) {
  const chosen = choices.several("text");
  const isShown = (tag) => !/^(alerts(\/.*)?|console|log)$/s.test(tag);
  const keys = KINDS.flatMap((kind) =>
    matching(run?.tags[kind] ?? [], choices.one("search"))
      .filter((tag) => kind !== "text" || isShown(tag))
      .map((tag) => [kind, tag]),
  )
    .sort((a, b) => chosen.includes(b[1]) - chosen.includes(a[1]))
    .map((key) => JSON.stringify(key));
  byId("text").hidden = !keys.length;
  for (const each of showSome(byId("text").lastElementChild, "text", keys, card).values()) each.show(run);
}
