// The table of a seed's final metrics, and the note on what its traces lack.

import { byId, html, key, row } from "./dom.js";
import { number, show, unitsOf } from "./units.js";

export function showResults(scenario, tapes, seed) {
  const compared = tapes.length === 2;
  // A metric that a finished run lacks does not apply, such as ECN marks under a fixed window.
  const lacks = (name) => tapes.every(({ trace }) => trace?.metrics.status === "ok" && trace.metrics[name] === null);
  const rows = scenario.metrics.filter(({ name }) => !lacks(name)).map(({ name, label }) => {
    const values = tapes.map((tape) => tape.trace?.metrics[name]);
    const cells = values.map((value) => show(value, unitsOf(name)));
    return row("td", label, cells, compared ? [html("span", { class: "quiet" }, change(...values))] : []);
  });
  const head = row("th", "", tapes.map((tape) => key(tape.colour, tape.label)), compared ? ["change"] : []);
  byId("results-title").textContent = `Seed ${seed}`;
  byId("results").replaceChildren(head, ...rows);

  const notes = tapes.flatMap(({ label, trace }) => (trace ? caveats(trace).map((text) => `${label}: ${text}.`) : []));
  Object.assign(byId("note"), { hidden: !notes.length, textContent: notes.join(" ") });
}

function change(before, after) {
  if (!before || after === null || after === undefined) return "";
  const percent = Math.round((100 * (after - before)) / before);
  return `${percent > 0 ? "+" : percent < 0 ? "−" : ""}${number(Math.abs(percent))}%`;
}

function caveats({ metrics, thinned }) {
  const kept = Object.entries(thinned).map(
    ([table, rows]) => `the trace keeps ${show(rows.kept)} of ${show(rows.of)} ${table.replace("_", " ")}`,
  );
  return metrics.status === "ok" ? kept : ["the run reached its time limit with work unfinished", ...kept];
}
