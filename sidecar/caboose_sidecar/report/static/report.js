// Starts the page on a report's answers, and says what those lack.

import { answers, notes, view } from "./answering.js";
import * as choices from "./choices.js";
import { button, byId, html, say } from "./dom.js";

const has = (...key) => JSON.stringify(key) in answers;

const toggle = button("", () =>
  choices.choose({ ...view, group: choices.wasMade("group") ? null : view.group }, { newEntry: true }),
);
const absent = html("p", { class: "empty" });
byId("runs-title").after(toggle);
byId("no-run").after(absent);
document.querySelector("main").prepend(html("p", { id: "about", class: "empty" }, notes.join(" ")));
document.body.classList.toggle("with-console", has("console", view.run[0]));
byId("smooth").step = 1;

function show() {
  const other = choices.wasMade("group") ? "Show single runs" : `Group by ${view.group.join(" and ")}`;
  say(toggle, view.group.length > 0 && other);
  const lacking = choices.several("run").filter((name) => !has("tags", name));
  say(absent, lacking.map((name) => `“${name}” is not in this report.`).join(" "));
}

choices.onChange(show);
if (!choices.wasMade("run")) choices.choose(view);
show();
await import("./main.js");
