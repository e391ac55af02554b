// Takes the daemon's place. It only looks up the stored answers, and cuts them to what was asked for.

const packed = Uint8Array.from(atob(document.getElementById("contents").text), (each) => each.charCodeAt(0));
const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
export const { answers, view, notes } = await new Response(unpacked).json();

// A long whole number, such as a seed, keeps its digits.
const exactly = (_, value, { source } = {}) =>
  !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? JSON.rawJSON(source) : value;

const stored = (...key) => JSON.parse(answers[JSON.stringify(key)] ?? "null", exactly);

const nearest = (options, wanted) =>
  options[Object.keys(options).sort((a, b) => Math.abs(a - wanted) - Math.abs(b - wanted))[0]];

// Of equally long lists.
function cut(columns, query) {
  const within = (value, low, high) =>
    Number(value?.rawJSON ?? value) >= (query.get(low) ?? -Infinity) &&
    Number(value?.rawJSON ?? value) <= (query.get(high) ?? Infinity);
  const isKept = (_, place) =>
    within(columns.steps[place], "start", "end") && (!columns.x || within(columns.x[place], "low", "high"));
  return Object.fromEntries(Object.entries(columns).map(([name, column]) => [name, column.filter(isKept)]));
}

function runs(query) {
  const answer = stored(query.has("group") ? "groups" : "runs");
  const isAsked = ({ tag, statistic }) =>
    query.getAll("summary").includes(query.has("group") ? `${tag}:${statistic}` : tag);
  return answer && { ...answer, columns: answer.columns.filter(isAsked), next: null };
}

function line(query) {
  const whole = stored("line", query.get("run"), query.get("tag"), query.get("x"));
  if (!whole) return null;
  const [points, kept] = [cut(whole.points, query), whole.points.steps.length];
  const isThinned = kept < whole.count;
  return {
    ...whole,
    points,
    count: isThinned ? whole.count : points.steps.length,
    smooth: query.has("smooth") ? cut(nearest(whole.smooth, query.get("smooth")), query) : null,
  };
}

function curves(query) {
  const byBins = stored("curves", query.get("tag"), query.get("x"));
  return byBins && { curves: nearest(byBins, query.get("bins")) };
}

const status = () => ({ runs: [], alerts: [], hardware: { readings: {} }, daemon: { problems: [] } });

function other(query, route) {
  if (!query.has("tag")) return stored(route, query.get("run"));
  const samples = stored(route, query.get("run"), query.get("tag"));
  return samples && cut(samples, query);
}

globalThis.fetch = async (address) => {
  const { pathname, searchParams } = new URL(address);
  const route = pathname.split("/").at(-1);
  const answer = ({ runs, line, curves, status }[route] ?? other)(searchParams, route);
  return Response.json(answer ?? { detail: "That is not in this report." }, { status: answer ? 200 : 404 });
};
