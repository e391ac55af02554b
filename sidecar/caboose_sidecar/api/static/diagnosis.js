// What `caboose why` says of a run, in the daemon's own sentences.

import { ask } from "./api.js";
import { byId, html, refill } from "./dom.js";
import { Loader } from "./loader.js";

const loader = new Loader((run, isWanted) => ask("diagnosis", { run }, isWanted), 5000);

// An empty line comes before each finding, which begins with its kind.
function paragraph(text, findings) {
  const [first, ...rest] = text.split("\n");
  const kind = findings.find((each) => first.startsWith(each.kind))?.kind;
  const lines = rest.map((line) => html("p", {}, line.trim()));
  return kind
    ? html(
        "div",
        { class: "card finding" },
        html("p", {}, html("b", {}, kind), first.slice(kind.length)),
        ...lines,
      )
    : html("div", {}, html("p", {}, first), ...lines);
}

export function showDiagnosis(run) {
  const diagnosis = run && loader.want(run.name, run.news);
  const paragraphs = diagnosis?.text.join("\n").split("\n\n") ?? [];
  byId("diagnosis").hidden = !diagnosis;
  refill(byId("diagnosis"), paragraphs, () =>
    paragraphs.map((text, place) => paragraph(text, place ? diagnosis.findings : [])),
  );
  return diagnosis;
}
