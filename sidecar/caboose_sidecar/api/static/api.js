// Asking the daemon. Paths are relative, so the page also works under a proxy's prefix.

const TIMEOUT_MS = 30_000;

export class Refused extends Error {
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export async function get(path, query) {
  const url = query ? `${path}?${new URLSearchParams(query)}` : path;
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  const body = await response.json();
  if (!response.ok) throw new Refused(response.status, body.detail);
  return body;
}

export async function everyRun() {
  const runs = [];
  for (let after = ""; after !== null; ) {
    const page = await get("api/v1/runs", { after });
    runs.push(...page.runs);
    after = page.next;
  }
  return runs;
}
