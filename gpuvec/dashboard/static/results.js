// The table of a seed's final metrics, and the notes on its run and on what its traces lack.

import { byId, html, key, row } from "./dom.js";
import { number, show, unitsOf } from "./units.js";

export function showResults(scenario, tapes, seed, remarks) {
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

  const thinned = tapes.flatMap(({ label, trace }) => (trace ? lacking(trace).map((text) => `${label}: ${text}`) : []));
  showNotes("note", [...remarks, ...thinned]);
}

export function showNotes(id, notes) {
  byId(id).hidden = !notes.length;
  byId(id).replaceChildren(...notes.map((text) => html("p", {}, `Note: ${text}.`)));
}

function change(before, after) {
  if (!before || after === null || after === undefined) return "";
  const percent = Math.round((100 * (after - before)) / before);
  return `${percent > 0 ? "+" : percent < 0 ? "−" : ""}${number(Math.abs(percent))}%`;
}

function lacking({ thinned }) {
  return Object.entries(thinned).map(
    ([table, rows]) => `the trace keeps ${show(rows.kept)} of ${show(rows.of)} ${table.replace("_", " ")}`,
  );
}
