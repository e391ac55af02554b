// Where a run's time goes, as a flame graph. A click on a frame gives it the whole width.

import { ask } from "./api.js";
import * as choices from "./choices.js";
import { GREY } from "./colours.js";
import { button, byId, html, refill, styled } from "./dom.js";
import { count, duration, percent } from "./format.js";
import { Loader } from "./loader.js";

const loader = new Loader(async (query, isWanted) => (await ask("profile", query, isWanted)) ?? {}, 10_000);
const isOpen = choices.bindOpen(byId("profile"), "profile", () => false);

// `path` has the names from the root's child down to the node, and `focus` those of the chosen frame.
function frame(node, path, focus, total, colour) {
  const share = percent(node.seconds / total);
  const title = `${node.name}: ${share}, ${duration(node.seconds)}`;
  const text = `${node.name.replace(/^\S*\//, "")} ${share}`;
  const own = button(text, () => choices.choose({ frame: path }), { title, "data-colour": colour });
  const chosen = node.children.find(({ name }) => name === focus[path.length]);
  const children = node.children.map((child, place) => {
    if (chosen && child !== chosen) return null;
    const element = frame(
      child,
      [...path, child.name],
      chosen ? focus : [],
      total,
      path.length ? colour : place % GREY,
    );
    return styled(element, { width: chosen ? "100%" : `${(100 * child.seconds) / node.seconds}%` });
  });
  return html("div", { class: "frame" }, own, html("div", {}, ...children));
}

export function showProfile(run) {
  byId("profile").hidden = !run;
  const rank = choices.one("rank")?.match(/^\d+$/)?.[0];
  const profile = isOpen() && run && loader.want({ run: run.name, rank }, run.news);
  const focus = choices.all("frame");
  refill(byId("profile").lastElementChild, [profile, focus], () => {
    if (!profile?.tree)
      return [profile && html("p", { class: "empty" }, "No stacks of this attempt are stored yet.")];
    const { tree, first_step: first, last_step: last } = profile;
    const about = `Rank ${profile.rank}, steps ${count(first)} to ${count(last)}. Click a frame to widen it.`;
    return [html("p", { class: "empty" }, about), frame(tree, [], focus, tree.seconds, GREY)];
  });
}
