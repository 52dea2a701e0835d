// The panel that runs many seeds, and shows their histogram.

import { get, post } from "./api.js";
import { byId, options } from "./dom.js";
import { histogram } from "./histogram.js";
import { showNotes } from "./results.js";
import { plural } from "./units.js";

const POLL_MS = 300;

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

  mark(seed, point) {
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
    const pick = (seed) => this.pick({ router, point, seed });
    byId("histogram").replaceChildren(...histogram(scenario, variants, metric, pick));
    this.mark(this.#playing.seed, this.#playing.point);
  }
}
