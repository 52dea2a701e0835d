// Starts runs, follows them as they go, and hands their tapes to the view.

import { follow, get, post } from "./api.js";
import { byId } from "./dom.js";
import { timedFaults } from "./fabric/faults.js";
import { FabricView } from "./fabric/view.js";
import { PoolView } from "./pool/view.js";
import { showRequest } from "./request.js";
import { showResults } from "./results.js";
import { blankTape, timed } from "./tapes.js";
import { largest, plural } from "./units.js";

const VIEWS = { fabric: FabricView, pool: PoolView };
const REDRAW_MS = 150;

export class Runs {
  busy = false;
  tapes = [];
  #view = null;
  #layout = "";
  #redraw = 0;
  #next = null;
  #remarks = [];

  // `onChange` is called when `busy` or `seed` changes.
  constructor(scenario, clock, onChange) {
    Object.assign(this, { scenario, clock, onChange, seed: null, point: 0 });
    clock.addEventListener("change", () => this.#view?.tick());
  }

  // Whether many seeds like the one on show would take so little time that they can run unasked.
  get cheap() {
    return this.tapes.every((tape) => tape.trace && this.#view.cheap(tape.trace));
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
      const state = await follow(showProgress, (frame) => this.#add(frame));
      this.#remarks = state.remarks;
      if (state.status === "done") await this.#fetchTraces();
      this.#show();
      byId("status").textContent = {
        done: `Done: seed ${state.seed}, ${plural(this.tapes[0].frames.length, "frame")}`,
        stopped: "Stopped",
      }[state.status];
      if (state.status === "failed") throw new Error(`the run failed: ${state.error}`);
      return state.status === "done";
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
    this.#remarks = state.remarks;
    Object.assign(this, { seed: state.seed, point: state.point });
    const faults = timedFaults(await get("faults", { seed: state.seed, point: state.point }));
    this.tapes = labels.map((label) => blankTape(this.scenario, label, faults));
    if (layout !== this.#layout) {
      const topology = await get("topology", { point: state.point });
      this.#view = new VIEWS[this.scenario.kind](topology, this.clock, this.tapes);
      this.#layout = layout;
      byId("view").replaceChildren(...this.#view.cards);
    }
    this.onChange();
    this.#show();
  }

  #add({ variant, index, ...frame }) {
    // The server sends a tape again from the start when its frames have merged.
    const tape = this.tapes[variant];
    tape.frames = [...tape.frames.slice(0, index), timed(frame)];
    this.#redraw ||= setTimeout(() => this.#show(tape), REDRAW_MS);
  }

  async #fetchTraces() {
    for (const tape of this.tapes) {
      const trace = await get("trace", { router: this.tapes.length > 1 ? tape.label : undefined });
      Object.assign(tape, { trace, frames: trace.frames.map(timed) });
    }
  }

  #show(growing = this.tapes[0]) {
    clearTimeout(this.#redraw);
    this.#redraw = 0;
    const reached = (tape) => tape.frames.at(-1)?.end ?? 0;
    this.#view.show(this.tapes);
    this.clock.set({ end: largest(this.tapes.map(reached)), time: reached(growing), playing: false });
    showResults(this.scenario, this.tapes, this.seed, this.#remarks);
  }

  #setBusy(busy) {
    this.busy = byId("run").disabled = busy;
    byId("progress").hidden = !busy;
    this.onChange();
  }
}

function showProgress({ variants }) {
  const { label, stage, progress } = variants.find((variant) => variant.stage !== "done") ?? variants.at(-1);
  const compiling = ["waiting", "compiling"].includes(stage);
  byId("status").textContent = compiling ? `Compiling for ${label}…` : `Running ${label}: ${Math.round(100 * progress)}%`;
  if (compiling) byId("progress").removeAttribute("value");
  else byId("progress").value = progress;
}
