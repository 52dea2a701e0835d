// Starts the runs that the form asks for, follows them as they go, and shows their results.

import { follow, get, post } from "./api.js";
import { Clock } from "./clock.js";
import { byId, html, key, options, row, showNotes } from "./dom.js";
import { colourOf } from "./drawing.js";
import { timedFaults } from "./fabric/links.js";
import { FabricView } from "./fabric/view.js";
import { PoolView } from "./pool/view.js";
import { state } from "./state.js";
import { largest, number, plural, show, unitsOf } from "./units.js";

const VIEWS = { fabric: FabricView, pool: PoolView };
const REDRAW_MS = 150;

export class Runs {
  busy = false;
  state = {}; // the server's, of the run on show
  variants = []; // each with its frames so far, and in the end its trace
  clock = new Clock(() => this.#view?.tick());
  #view = null;
  #layout = "";
  #redraw = 0;
  #next = null;

  // `onChange` is called when `busy` or the seed changes.
  constructor(scenario, onChange) {
    Object.assign(this, { scenario, onChange });
    setUpRequest(scenario);
    state.watch(() => this.#view?.update());
  }

  // Whether many seeds like the one on show would take so little time that they can run unasked.
  get cheap() {
    return this.variants.every((variant) => variant.trace && this.#view.cheap(variant.trace));
  }

  // Runs a seed and plays it. One that is asked for during another comes next.
  async play(request) {
    this.#next = request;
    while (this.#next && !this.busy) {
      [request, this.#next] = [this.#next, null];
      if (await this.#watch(() => post("run", request))) this.clock.play(0);
    }
  }

  // Shows a run at its most telling moment. `begin` gives its first state.
  async open(begin) {
    const done = await this.#watch(begin);
    if (done) this.clock.seek(this.#view.highlight());
    await this.play(this.#next);
    return done;
  }

  async #watch(begin) {
    this.#setBusy(true);
    byId("status").textContent = "Starting…";
    try {
      await this.#prepare(await begin());
      this.state = await follow(showProgress, (frame) => this.#add(frame));
      const { status, seed, error } = this.state;
      if (status === "done") await this.#fetchTraces();
      this.#show();
      byId("status").textContent = {
        done: `Done: seed ${seed}, ${plural(this.variants[0].frames.length, "frame")}`,
        stopped: "Stopped",
      }[status];
      if (status === "failed") throw new Error(`the run failed: ${error}`);
      return status === "done";
    } catch (error) {
      byId("status").textContent = "Failed";
      throw error;
    } finally {
      this.#setBusy(false);
    }
  }

  async #prepare(state) {
    const labels = state.variants.map(({ label }) => label);
    const layout = JSON.stringify([state.point, labels]);
    showRequest(labels, state);
    this.state = state;
    const faults = timedFaults(await get("faults", { seed: state.seed, point: state.point }));
    this.variants = labels.map((label) => ({ label, colour: colourOf(this.scenario, label), faults, frames: [], trace: null }));
    if (layout !== this.#layout) {
      const topology = await get("topology", { point: state.point });
      this.#view = new VIEWS[this.scenario.kind](topology, this.clock, this.variants);
      this.#layout = layout;
      byId("view").replaceChildren(...this.#view.cards);
    }
    this.onChange();
    this.#show();
  }

  #add({ variant: place, index, ...frame }) {
    // The server sends the frames again from the start when they have merged.
    const variant = this.variants[place];
    variant.frames = [...variant.frames.slice(0, index), timed(frame)];
    this.#redraw ||= setTimeout(() => this.#show(variant), REDRAW_MS);
  }

  async #fetchTraces() {
    for (const variant of this.variants) {
      const trace = await get("trace", { router: this.variants.length > 1 ? variant.label : undefined });
      Object.assign(variant, { trace, frames: trace.frames.map(timed) });
    }
  }

  #show(growing = this.variants[0]) {
    clearTimeout(this.#redraw);
    this.#redraw = 0;
    const reached = (variant) => variant.frames.at(-1)?.end ?? 0;
    this.#view.show(this.variants);
    this.#view.update();
    this.clock.set({ end: largest(this.variants.map(reached)), time: reached(growing), playing: false });
    showResults(this.scenario, this.variants, this.state);
  }

  #setBusy(busy) {
    this.busy = byId("run").disabled = busy;
    byId("progress").hidden = !busy;
    this.onChange();
  }
}

function setUpRequest({ routers, router, points, seed }) {
  const named = routers.map((name) => [name, name]);
  const offer = (id, pairs, wanted) => {
    byId(id).append(...options(pairs));
    byId(id).parentElement.hidden = !wanted;
  };
  offer("point", [...points.entries()], points.length > 1);
  offer("router", named, routers.length);
  offer("rival", [["", "none"], ...named], routers.length);
  // Unless told otherwise, the scenario's own router is compared with another.
  const pair = points[0] === routers[0] ? routers.slice(0, 2) : [routers[0], points[0]];
  showRequest(router?.split(",") ?? pair, { seed, point: 0 });
}

function showRequest(labels, { seed, point }) {
  Object.entries({ router: labels[0], rival: labels[1] ?? "", seed, point }).forEach(([id, value]) => {
    byId(id).value = value;
  });
}

export function readRequest() {
  const router = [byId("router").value, byId("rival").value].filter(Boolean).join();
  return { router: router || undefined, seed: byId("seed").valueAsNumber, point: byId("point").value };
}

function timed(frame) {
  const [start, end] = "end_s" in frame ? [frame.start_s, frame.end_s] : [frame.start_us / 1e6, frame.end_us / 1e6];
  return Object.assign(frame, { start, end });
}

function showProgress({ variants }) {
  const { label, stage, progress } = variants.find((variant) => variant.stage !== "done") ?? variants.at(-1);
  const compiling = ["waiting", "compiling"].includes(stage);
  byId("status").textContent = compiling ? `Compiling for ${label}…` : `Running ${label}: ${Math.round(100 * progress)}%`;
  if (compiling) byId("progress").removeAttribute("value");
  else byId("progress").value = progress;
}

// The table of a seed's final metrics, and the notes on its run and on what its traces lack.
function showResults(scenario, variants, { seed, remarks }) {
  const compared = variants.length === 2;
  // A metric that a finished run lacks does not apply, such as ECN marks under a fixed window.
  const lacks = (name) => variants.every(({ trace }) => trace?.metrics.status === "ok" && trace.metrics[name] === null);
  const rows = scenario.metrics.filter(({ name }) => !lacks(name)).map(({ name, label }) => {
    const values = variants.map((variant) => variant.trace?.metrics[name]);
    const cells = values.map((value) => show(value, unitsOf(name)));
    return row("td", label, cells, compared ? [html("span", { class: "quiet" }, change(...values))] : []);
  });
  const head = row("th", "", variants.map((variant) => key(variant.colour, variant.label)), compared ? ["change"] : []);
  byId("results-title").textContent = `Seed ${seed}`;
  byId("results").replaceChildren(head, ...rows);

  const thinned = variants.flatMap(({ label, trace }) => (trace ? lacking(trace).map((text) => `${label}: ${text}`) : []));
  showNotes("note", [...remarks, ...thinned]);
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
