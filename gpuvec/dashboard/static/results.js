// The table of a seed's final metrics, and the notes on its run and on what its traces lack.

import { byId, html, key, row, showNotes } from "./dom.js";
import { faultDrops, losesChunks } from "./fabric/links.js";
import { largest, number, show, showLike, unitsOf } from "./units.js";

export function showResults(scenario, variants, { seed, remarks = [] }) {
  const compared = variants.length === 2;
  // A metric that a finished run lacks does not apply, such as ECN marks under a fixed window.
  const lacks = (name) => variants.every(({ trace }) => trace?.metrics.status === "ok" && trace.metrics[name] === null);
  const line = (label, name, valueOf) => {
    const values = variants.map((variant) => variant.trace && valueOf(variant));
    const cells = values.map((value) => showLike(largest(values.map((each) => each ?? 0)), unitsOf(name))(value));
    return row("td", label, cells, compared ? [html("span", { class: "quiet" }, change(...values))] : []);
  };
  const causes = () => [
    line(html("span", { class: "part" }, "by congestion"), "drops", (variant) => variant.trace.metrics.drops - faultDrops(variant)),
    line(html("span", { class: "part" }, "by faults"), "drops", faultDrops),
  ];
  const rows = scenario.metrics.filter(({ name }) => !lacks(name)).flatMap(({ name, label }) => [
    line(label, name, ({ trace }) => trace.metrics[name]),
    ...(name === "drops" && variants.some(losesChunks) ? causes() : []),
  ]);
  const names = variants.map(({ colour, label, cut }) => key(colour, cut ? `${label} (cut short)` : label));
  byId("results-title").textContent = variants.length ? `Seed ${seed}` : "This seed";
  byId("results").replaceChildren(row("th", "", names, compared ? ["change"] : []), ...rows);

  const thinned = Map.groupBy(variants.filter(({ trace }) => trace && lacking(trace)), ({ trace }) => lacking(trace));
  const notes = [...thinned].map(([text, own]) => `${own.map(({ label }) => label).join(", ")}: the trace keeps ${text}`);
  showNotes("note", [...remarks, ...notes]);
}

function change(before, after) {
  if (!before || after === null || after === undefined) return "";
  // Only what is gone altogether has fallen by 100%.
  const percent = Math.max(Math.round((100 * (after - before)) / before), after > 0 ? -99 : -Infinity);
  return `${percent > 0 ? "+" : percent < 0 ? "−" : ""}${number(Math.abs(percent))}%`;
}

function lacking({ thinned }) {
  // A link's list of flows says for itself what it lacks.
  const tables = Object.entries(thinned).filter(([table]) => table !== "link_flows");
  return tables.map(([table, rows]) => `${show(rows.kept)} of ${show(rows.of)} ${table.replace("_", " ")}`).join(" and ");
}
