// A histogram's card: a chart of its quantiles over the steps, and one step's bins on the same scale as all.

import { ask } from "./api.js";
import { chart } from "./chart.js";
import { html, svg } from "./dom.js";
import { count, label, number } from "./format.js";
import { Loader } from "./loader.js";
import { extent, linear } from "./scale.js";
import { queryOn } from "./zoom.js";

const MOST_STEPS = 200;
const BANDS = [
  ["min", 0, "max", 1],
  ["p5", 0.05, "p95", 0.95],
  ["p25", 0.25, "p75", 0.75],
];

// The numbers of a bin are taken to be evenly spread.
function quantile({ edges, counts }, share) {
  let rest = share * counts.reduce((sum, each) => sum + each, 0);
  for (const [bin, each] of counts.entries()) {
    if (each > 0 && rest <= each) return edges[bin] + (rest / each) * (edges[bin + 1] - edges[bin]);
    rest -= each;
  }
  return edges.at(-1);
}

async function drawingOf({ whose, zoom: { start, end } }, isWanted) {
  const answer = await ask("histograms", { ...whose, start, end, max_points: MOST_STEPS }, isWanted);
  const trace = (share) =>
    (answer?.steps ?? [])
      .map(Number)
      .map((step, place) => ({ step, x: step, value: quantile(answer.values[place], share) }));
  const bands = BANDS.map(([, lower, , upper]) => [trace(lower), trace(upper)]);
  const points = trace(0.5).map((point, place) => {
    const values = bands.flat().map((edge) => edge[place].value);
    const columns = Object.fromEntries(
      BANDS.flat()
        .filter(isNaN)
        .map((name, edge) => [name, values[edge]]),
    );
    return { ...point, columns, detail: ` (${number(columns.min, 3)} to ${number(columns.max, 3)})` };
  });
  const notes = [
    "The median, within half, nine tenths and all of the numbers",
    points.length === MOST_STEPS && `${MOST_STEPS} evenly spaced steps are drawn: zoom for others`,
  ];
  return { lines: [{ label: "", names: whose, look: 0, points, bands }], notes, axis: "step" };
}

// `show` returns the lowest and the highest number of each step.
export function overSteps(tag) {
  const [element, loader] = [chart(`histogram:${tag}`, tag), new Loader(drawingOf)];
  const show = (whose, news, isInView) => {
    const question = { whose, zoom: queryOn("step") };
    const drawing = isInView ? loader.want(question, news) : loader.kept(question);
    element.show(drawing);
    return drawing?.lines[0].bands[0].flat().map(({ value }) => value) ?? [];
  };
  return { element, show };
}

export function bins({ edges, counts, non_finite: odd }, range) {
  const { at, ticks } = linear(extent([...range, edges[0], edges.at(-1)]), 5);
  // A bar's area is its count, as bins can differ in width.
  const widths = counts.map((_, bin) => Math.max(at(edges[bin + 1]) - at(edges[bin]), 0.003));
  const most = extent(counts.map((each, bin) => each / widths[bin]))[1] || 1;
  const bars = counts.map((each, bin) => {
    const share = each / widths[bin] / most;
    const place = {
      x: `${100 * at(edges[bin])}%`,
      width: `${100 * widths[bin]}%`,
      y: 60 * (1 - share),
      height: 60 * share,
    };
    return svg(
      "rect",
      place,
      svg("title", {}, `${count(each)} from ${number(edges[bin])} to ${number(edges[bin + 1])}`),
    );
  });
  const labels = ticks.map((tick) =>
    svg("text", { class: "x", x: `${100 * at(tick)}%`, y: 75 }, label(tick)),
  );
  const caption = `From ${number(edges[0])} to ${number(edges.at(-1))}${odd ? `, and ${count(odd)} not finite` : ""}`;
  return html(
    "figure",
    { class: "histogram" },
    svg("svg", {}, ...bars, ...labels),
    html("figcaption", {}, caption),
  );
}
