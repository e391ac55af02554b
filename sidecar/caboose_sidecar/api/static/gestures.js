// What the pointer and the keys do on a chart: they read points, and zoom.
//
// `chart` has the `lines`, the `plot`, the cursor's `reading`, `read(reading)`, `zoom(x, y)` and the `band`.

import { least } from "./plot.js";

const LEAST_DRAG = 6;
const LEAST_RISE = 30; // a drag along the axis is seldom level

// In pixels. A direction in which it has hardly moved is not zoomed.
function dragged(from, to) {
  const [across, up] = ["x", "y"].map((name) => [from[name], to[name]].sort((a, b) => a - b));
  const isUp = up[1] - up[0] >= LEAST_RISE;
  return { across: across[1] - across[0] >= (isUp ? LEAST_RISE : LEAST_DRAG) && across, up: isUp && up };
}

// An end at the edge stays open, so that a live chart goes on.
function rangeOf({ plot, view }, [low, high]) {
  return [
    low <= plot.left + 2 ? view.xRange[0] : plot.placeAt(low),
    high >= plot.right - 2 ? view.xRange[1] : plot.placeAt(high),
  ];
}

// By the distance in both directions, so that a spike one pixel wide can be reached.
function point(chart, { x, y }) {
  const { plot, lines } = chart;
  const all = lines.flatMap((line) =>
    line.points.filter(plot.hasPlace).map((point) => {
      return { line, point, distance: Math.hypot(plot.x(point.x) - x, plot.yOf(line, point) - y) };
    }),
  );
  chart.read(least(all, ({ distance }) => distance));
}

function actionOf(chart, key) {
  const { plot, lines } = chart;
  const { line, point } = chart.reading ?? { line: lines[0], point: lines[0].points.at(-1) };
  const place = line.points.indexOf(point);
  const along = (to) => chart.read({ line, point: line.points[to] ?? point });
  const across = (offset) => {
    const other = lines.at((lines.indexOf(line) + offset) % lines.length);
    chart.read({ line: other, point: least(other.points, ({ x }) => Math.abs(x - point.x)) });
  };
  const around = (middle, length) => [middle - length / 2, middle + length / 2];
  const zoomX = (share) => {
    const ends = around(plot.x(point.x), share * (plot.right - plot.left));
    chart.zoom(share < 1 ? rangeOf(chart, ends) : ends.map(plot.placeAt));
  };
  const zoomY = (share) =>
    chart.zoom(undefined, around(plot.yOf(line, point), share * (plot.top - plot.bottom)).map(plot.valueAt));
  return {
    ArrowLeft: () => along(place - 1),
    ArrowRight: () => along(place + 1),
    ArrowUp: () => across(chart.view.isHeatMap ? 1 : -1),
    ArrowDown: () => across(chart.view.isHeatMap ? -1 : 1),
    Home: () => along(0),
    End: () => along(line.points.length - 1),
    "+": () => zoomX(1 / 4),
    "-": () => zoomX(4),
    "*": () => zoomY(1 / 4),
    "/": () => zoomY(4),
  }[key];
}

export function listen(picture, chart) {
  let from = null;
  const on = (type, listener) => picture.addEventListener(type, (event) => chart.plot && listener(event));
  const placeOf = ({ clientX, clientY }) => {
    const [{ left, top }, { plot }] = [picture.getBoundingClientRect(), chart];
    const inside = (value, low, high) => Math.max(low, Math.min(value, high));
    return {
      x: inside(clientX - left, plot.left, plot.right),
      y: inside(clientY - top, plot.top, plot.bottom),
    };
  };
  const showBand = ({ across, up }) => {
    const { left, right, top, bottom } = chart.plot;
    const [[x1, x2], [y1, y2]] = [across || [left, right], up || [top, bottom]];
    chart.band.setAttribute("d", across || up ? `M${x1} ${y1}H${x2}V${y2}H${x1}z` : "");
  };
  const endDrag = () => {
    from = null;
    showBand({});
  };
  on("pointerdown", (event) => {
    if (event.button) return;
    picture.setPointerCapture(event.pointerId);
    point(chart, (from = placeOf(event)));
  });
  on("pointermove", (event) => {
    point(chart, placeOf(event));
    if (from) showBand(dragged(from, placeOf(event)));
  });
  on("pointerup", (event) => {
    const { across, up } = from ? dragged(from, placeOf(event)) : {};
    endDrag();
    if (across || up)
      chart.zoom(
        across ? rangeOf(chart, across) : undefined,
        up ? up.map(chart.plot.valueAt).reverse() : null,
      );
  });
  on("pointercancel", endDrag);
  on("pointerleave", (event) => event.pointerType === "touch" || chart.read(null));
  on("blur", () => chart.read(null));
  picture.addEventListener("dblclick", () => chart.zoom(null, null));
  picture.addEventListener("keydown", (event) => {
    if (event.altKey || event.metaKey || event.ctrlKey) return;
    const action =
      event.key === "Escape" ? () => chart.zoom(null, null) : chart.plot && actionOf(chart, event.key);
    if (!action) return;
    event.preventDefault();
    action();
  });
}
