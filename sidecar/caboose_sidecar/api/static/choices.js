// The reader's choices. They live in the URL alone, so that a view can be reloaded, shared and gone back to.

const current = () => new URLSearchParams(location.search);

export const one = (name) => current().get(name);

// Null if nothing was ever chosen, which is not the same as choosing nothing.
export const several = (name) => (current().has(name) ? current().getAll(name) : null);

export function urlWith(name, values) {
  const query = current();
  query.delete(name);
  for (const value of values) query.append(name, value);
  return `?${query}`;
}

export function choose(name, values, { newEntry = false } = {}) {
  history[newEntry ? "pushState" : "replaceState"](null, "", urlWith(name, values));
  dispatchEvent(new Event("choice"));
}

export function onChange(listener) {
  addEventListener("choice", listener);
  addEventListener("popstate", listener);
}
