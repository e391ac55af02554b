// The reader's choices. They live in the URL alone, so that a view can be reloaded, shared and gone back to.

let current = new URLSearchParams(location.search);

export const one = (name) => current.get(name);

export const all = (name) => current.getAll(name);

export const several = (name) => [...new Set(all(name))].filter(Boolean);

export const wasMade = (name) => current.has(name);

// What the page chose by itself. It goes into the URL with the reader's first choice, which may depend on it.
export const defaults = {};

export function urlWith(changes) {
  const query = new URLSearchParams(current);
  for (const [name, value] of Object.entries(defaults)) if (value && !query.has(name)) query.set(name, value);
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values ?? []].flat()) query.append(name, value);
  }
  return `?${query}`;
}

export function choose(changes, { newEntry = false } = {}) {
  current = new URLSearchParams(urlWith(changes));
  try {
    history[newEntry ? "pushState" : "replaceState"](null, "", `?${current}`);
  } catch {
    // A frame without an address refuses, and so does a browser after many quick changes.
  }
  dispatchEvent(new Event("choice"));
}

addEventListener("popstate", () => {
  current = new URLSearchParams(location.search);
  dispatchEvent(new Event("choice"));
});

// Makes a link's plain click a choice, with no new load. `changesOf` gives what it changes.
export function follow(link, changesOf) {
  link.href = urlWith(changesOf());
  for (const type of ["pointerdown", "focus"])
    link.addEventListener(type, () => (link.href = urlWith(changesOf())));
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(changesOf(), { newEntry: true });
  });
  return link;
}

// The changes that show just these runs.
export const onlyRuns = (names) => ({ run: names, group: null, hide: null, zoom: null, y: null, at: null });

export const toggled = (values, value, isOn) => [
  ...values.filter((each) => each !== value),
  ...(isOn ? [value] : []),
];

export const onChange = (listener) => addEventListener("choice", listener);

// Ties a form control to the parameter that has its id. A change to it also makes the `changes`.
export function bind(control, changes = {}) {
  const isBox = control.type === "checkbox";
  const none = control.type === "range" ? "0" : "";
  const show = () => {
    if (isBox) control.checked = wasMade(control.id);
    else if (control.value !== (one(control.id) ?? none)) control.value = one(control.id) ?? none;
  };
  control.addEventListener("input", () => {
    const value = isBox ? (control.checked ? "1" : none) : control.value;
    choose({ ...changes, [control.id]: value === none ? null : value });
  });
  onChange(show);
  show();
}

// Ties a `details` to the parameter `flip`, which lists those that are not as they are by default.
export function bindOpen(details, name, isOpenByDefault) {
  const isOpen = () => several("flip").includes(name) !== isOpenByDefault();
  details.addEventListener("toggle", () => {
    if (details.open !== isOpen())
      choose({ flip: toggled(several("flip"), name, details.open !== isOpenByDefault()) });
  });
  let shown;
  return () => {
    if (shown !== isOpen()) details.open = shown = isOpen();
    return shown;
  };
}
