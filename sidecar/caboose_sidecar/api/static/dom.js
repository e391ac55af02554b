// Building elements. Strings only ever become text nodes, so nothing that a run logged is read as markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}

export const html = (name, attributes = {}, ...children) =>
  filled(document.createElement(name), attributes, children);

export const svg = (name, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", name), attributes, children);

export function button(text, onClick, attributes = {}) {
  const element = html("button", { type: "button", ...attributes }, text);
  element.addEventListener("click", onClick);
  return element;
}

// The page's policy forbids the attribute `style`.
export function styled(element, style) {
  Object.assign(element.style, style);
  return element;
}

export const byId = (id) => document.getElementById(id);

// Unchanged text is left alone, which keeps a selection in it and keeps screen readers quiet.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Hidden if there is no text.
export function say(node, text) {
  node.hidden = !text;
  setText(node, text || "");
}

const childrenByKey = new WeakMap();

// Gives `parent` one child for each key. Those that stay keep their focus, scroll position and open state.
export function keyed(parent, keys, create) {
  const before = childrenByKey.get(parent) ?? new Map();
  const after = new Map(keys.map((key, place) => [key, before.get(key) ?? create(key, place)]));
  const focused = document.activeElement;
  for (const [key, child] of before) {
    if (after.has(key)) continue;
    child.remove();
    sight.unobserve(child);
  }
  [...after.values()].forEach((child, place) => {
    if (parent.children[place] !== child) parent.insertBefore(child, parent.children[place] ?? null);
  });
  if (focused !== document.activeElement) focused?.focus({ preventScroll: true });
  childrenByKey.set(parent, after);
  return after;
}

const shownKeys = new WeakMap();

// Fills `parent` anew only if `data` has changed, for the same reason. The focus keeps its place.
export function refill(parent, data, build) {
  const key = JSON.stringify(data);
  if (shownKeys.get(parent) === key) return;
  const controls = () => [...parent.querySelectorAll("a, button")];
  const place = controls().indexOf(document.activeElement);
  parent.replaceChildren(...build().filter(Boolean));
  if (place >= 0) (controls()[place] ?? controls().at(-1))?.focus({ preventScroll: true });
  shownKeys.set(parent, key);
}

// Each option is a value with its label. The chosen value is always among them.
export function showOptions(select, options, chosen) {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  refill(select, all, () => all.map(([value, label]) => html("option", { value }, label)));
  select.value = chosen;
}

const reached = new WeakSet();

// For a list of options that may be long: it is left out until the reader reaches for the control.
export function onceReached(control, options) {
  control.onfocus = control.onpointerenter = () => {
    reached.add(control);
    dispatchEvent(new Event("sight"));
  };
  return options.length < 300 || reached.has(control) ? options : [];
}

const inView = new WeakSet();
const sight = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
    dispatchEvent(new Event("sight"));
  },
  { rootMargin: "200px" },
);

export function isInView(node) {
  sight.observe(node);
  return inView.has(node);
}
