// Asking the daemon. Paths are relative, so the page also works under a proxy's prefix.

const TIMEOUT_MS = 60_000;
const AT_ONCE = 2; // the daemon shares its host with the trainer

export class Refused extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

// A whole number that a JavaScript number would round, such as a seed.
class Digits {
  constructor(source) {
    this.source = source;
  }
  valueOf = () => Number(this.source);
  toString = () => this.source;
  toLocaleString = () => this.source;
  toJSON = () => JSON.rawJSON(this.source);
}

const exactly = (_, value, { source } = {}) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source)
    ? new Digits(source)
    : value;

// Of a route, or of a file that an answer links to. A browser refuses an address that holds the token.
export const addressOf = (path) =>
  Object.assign(new URL(path.replace(/^\//, ""), document.baseURI), { username: "", password: "" }).href;

// Every request goes through here. A list repeats its parameter, and null leaves it out.
export async function get(path, query = {}, headers = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value ?? []].flat().map((each) => [name, each]),
  );
  const url = addressOf(pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path);
  const response = await fetch(url, { cache: "no-store", headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.headers.get("content-type")?.includes("json"))
    throw new Refused(null, `${response.status} ${response.statusText}`.trim()); // not by the daemon
  const text = await response.text();
  const body = JSON.parse(text, /[^.\d]\d{16}/.test(text) ? exactly : undefined);
  if (!response.ok) throw new Refused(response.status, body.detail ?? response.status);
  return body;
}

const waiting = [];
let running = 0;

// In its turn. Null if there is no such run, tag or rank, or if it is no longer wanted by then.
export async function ask(route, query, isWanted = () => true) {
  if (running < AT_ONCE) running++;
  else await new Promise((resolve) => waiting.push(resolve));
  try {
    return isWanted() ? await get(`api/v1/${route}`, query) : null;
  } catch (error) {
    if (error.status === 404) return null;
    throw error;
  } finally {
    if (waiting.length) waiting.shift()();
    else running--;
  }
}

export async function everyRun(query) {
  const pages = [];
  for (let after = ""; after !== null; after = pages.at(-1).next)
    pages.push(await get("api/v1/runs", { ...query, after, limit: 10_000 }));
  const all = (field) => pages.flatMap((page) => page[field]);
  return { runs: all("runs"), columns: all("columns"), differing: [...new Set(all("differing"))] };
}

// For a question in the reader's own words, whose refusal is an answer.
export function asRefusal(error) {
  if (![404, 422].includes(error.status)) throw error;
  return { runs: [], groups: [], columns: [], differing: [], refusal: error.message };
}
