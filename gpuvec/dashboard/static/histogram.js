// A metric over many seeds, with one cell for each, so that any can be picked.

import { html, key, pickable, plainButton, svg } from "./dom.js";
import { colourOf } from "./drawing.js";
import { largest, plural, showLike, ticks, unitsOf } from "./units.js";

const [WIDTH, HEIGHT, LEFT, BINS] = [314, 100, 24, 16];
const BIN = (WIDTH - LEFT) / (BINS + 2); // the last is for seeds with no value, after a gap

// The variants share both axes. Each has a `label`, `rows`, and perhaps a `note`. `pick`, if any, gets a row and a label.
export function histogram(scenario, variants, metric, pick) {
  const { name, better } = metric;
  const units = unitsOf(name);
  const values = variants.flatMap(({ rows }) => rows.map((row) => row[name])).filter((value) => value !== null);
  let [low, high] = values.length ? [Math.min(...values), Math.max(...values)] : [0, 1];
  if (low === high) [low, high] = low ? [low * 0.95, high * 1.05] : [0, 1];
  const place = (value) => ((value - low) / (high - low)) * (BINS - 1) + 0.5;
  const sorted = variants.map(({ rows }) => rows.toSorted((a, b) => (a[name] ?? 1e300) - (b[name] ?? 1e300)));
  const binned = sorted.map((rows) => Map.groupBy(rows, (row) => (row[name] === null ? BINS + 1 : Math.floor(place(row[name])))));
  const most = Math.max(...binned.flatMap((bins) => [...bins.values()].map((rows) => rows.length)), 8);
  // A tall bar has several cells abreast, so that each stays large enough to click.
  const abreast = Math.max(Math.round(Math.sqrt((most * BIN) / HEIGHT)), 1);
  const levels = Math.ceil(most / abreast);
  const inUnit = showLike(largest(values), units, 4);
  const describe = (row) => `seed ${row.seed}: ${row[name] === null ? "no value" : inUnit(row[name])}`;

  function cell(row, bin, rank, fill, choose) {
    const [width, height] = [(BIN - 1) / abreast, HEIGHT / levels];
    const element = svg("rect", {
      class: "seed",
      "data-seed": row.seed,
      x: LEFT + bin * BIN + (rank % abreast) * width,
      y: HEIGHT - (Math.floor(rank / abreast) + 1) * height,
      width: width > 2.5 ? width - 0.7 : width,
      height: height > 2.5 ? height - 0.7 : height,
      fill,
    });
    return pickable(element, () => row, choose, describe);
  }

  function axes() {
    const text = (x, y, anchor, words) => svg("text", { x, y, "text-anchor": anchor }, words);
    const marks = (values.length ? ticks(low, high, units, 5.5) : []).flatMap(({ value, label }) => {
      const x = LEFT + place(value) * BIN;
      return [svg("line", { x1: x, x2: x, y1: 0, y2: HEIGHT + 3 }), text(x, HEIGHT + 14, "middle", label)];
    });
    const missing = binned.some((bins) => bins.has(BINS + 1));
    return [
      ...marks,
      svg("line", { x1: LEFT, x2: WIDTH, y1: HEIGHT, y2: HEIGHT }),
      text(LEFT - 4, 9, "end", String(levels * abreast)),
      text(LEFT - 4, HEIGHT, "end", "0"),
      missing ? text(WIDTH, HEIGHT + 14, "end", "n/a") : null,
    ];
  }

  return variants.flatMap(({ label, note }, index) => {
    const [rows, colour] = [sorted[index], colourOf(scenario, label)];
    const choose = pick && ((row) => pick(row, label));
    const remark = note ? [html("p", { class: "cut" }, note)] : [];
    if (!rows.length) return [html("div", { class: "tools" }, key(colour, label)), ...remark];
    const names = { "-1": ["best", "worst"], 0: ["lowest", "highest"], 1: ["worst", "best"] }[better];
    const last = better > 0 ? (rows.findLast((row) => row[name] !== null) ?? rows[0]) : rows.at(-1);
    const buttons = [[names[0], rows[0]], ["median", rows[(rows.length - 1) >> 1]], [names[1], last]].map(([word, row]) =>
      Object.assign(plainButton(word, () => choose(row)), { title: describe(row) }),
    );
    const cells = [...binned[index]].flatMap(([bin, own]) => own.map((row, rank) => cell(row, bin, rank, colour, choose)));
    const about = { role: "img", "aria-label": `${metric.label} of ${label}, over ${plural(rows.length, "seed")}` };
    return [
      html("div", { class: "tools" }, key(colour, label), pick && buttons),
      ...remark,
      svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT + 18}`, ...about }, axes(), cells),
    ];
  });
}
