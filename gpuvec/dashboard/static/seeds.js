// The panel that runs many seeds, and shows their histogram.

import { get, post } from "./api.js";
import { byId, html, key, options, pickable, plainButton, showNotes, svg } from "./dom.js";
import { colourOf } from "./drawing.js";
import { plural, show, ticks, unitsOf } from "./units.js";

const POLL_MS = 300;
const [WIDTH, HEIGHT, LEFT, BINS] = [314, 100, 24, 16];
const BIN = (WIDTH - LEFT) / (BINS + 2); // the last is for seeds with no value, after a gap

export class SeedsPanel {
  busy = false;
  #state = { variants: [] };
  #playing = {};

  // `pick` gets the request that plays a seed, and `onBusy` is called when `busy` changes.
  constructor(scenario, pick, onBusy) {
    Object.assign(this, { scenario, pick, onBusy });
    byId("seeds-count").max = scenario.most_seeds;
    byId("seeds-metric").append(...options(scenario.metrics.map(({ label }, index) => [index, label])));
    byId("seeds-metric").addEventListener("change", () => this.#draw());
  }

  get empty() {
    return !this.busy && !this.#state.variants.length;
  }

  async start({ router, point }) {
    const seeds = byId("seeds-count").valueAsNumber;
    await this.watch(await post("seeds", { router, point, seeds }));
  }

  async watch(state) {
    try {
      while (state.status === "running") {
        this.#setBusy(true);
        const stage = state.progress ? `${Math.round(100 * state.progress)}%` : "starting";
        byId("seeds-status").textContent = `Running ${plural(state.seeds, "seed")}: ${stage}`;
        await new Promise((resolve) => setTimeout(resolve, POLL_MS));
        state = await get("seeds");
      }
    } finally {
      this.#setBusy(false);
    }
    this.#state = state;
    byId("seeds-status").textContent = {
      idle: this.scenario.sameness ?? "One seed is one random draw. Run many to see the spread.",
      done: `Seeds ${state.seed} to ${state.seed + state.seeds - 1}. The dark cell is the one on show.`,
      stopped: "Stopped.",
      failed: `Failed: ${state.error}`,
    }[state.status];
    showNotes("seeds-note", state.status === "done" ? state.remarks : []);
    this.#draw();
  }

  mark({ seed, point }) {
    this.#playing = { seed, point };
    for (const cell of byId("histogram").querySelectorAll(".seed")) {
      cell.classList.toggle("playing", Number(cell.dataset.seed) === seed && point === this.#state.point);
    }
  }

  #setBusy(busy) {
    this.busy = byId("seeds-run").disabled = busy;
    this.onBusy();
  }

  #draw() {
    const { scenario } = this;
    const { variants, point } = this.#state;
    const router = scenario.routers.length ? variants.map(({ label }) => label).join() : undefined;
    const metric = scenario.metrics[byId("seeds-metric").value];
    const pick = ({ seed }) => this.pick({ router, point, seed });
    byId("histogram").replaceChildren(...histogram(scenario, variants, metric, pick));
    this.mark(this.#playing);
  }
}

// A metric over many seeds, with one cell for each, so that any can be picked. The variants share both axes.
function histogram(scenario, variants, metric, pick) {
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
  const describe = (row) => `seed ${row.seed}: ${row[name] === null ? "no value" : show(row[name], units, 4)}`;

  function cell(row, bin, rank, fill) {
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
    return pickable(element, () => row, pick, describe);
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

  return variants.flatMap(({ label }, index) => {
    const [rows, colour] = [sorted[index], colourOf(scenario, label)];
    const names = { "-1": ["best", "worst"], 0: ["lowest", "highest"], 1: ["worst", "best"] }[better];
    const last = better > 0 ? (rows.findLast((row) => row[name] !== null) ?? rows[0]) : rows.at(-1);
    const buttons = [[names[0], rows[0]], ["median", rows[(rows.length - 1) >> 1]], [names[1], last]].map(([word, row]) =>
      Object.assign(plainButton(word, () => pick(row)), { title: describe(row) }),
    );
    const cells = [...binned[index]].flatMap(([bin, own]) => own.map((row, rank) => cell(row, bin, rank, colour)));
    const about = { role: "img", "aria-label": `${metric.label} of ${label}, over ${plural(rows.length, "seed")}` };
    return [
      html("div", { class: "tools" }, key(colour, label), buttons),
      svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT + 18}`, ...about }, axes(), cells),
    ];
  });
}
