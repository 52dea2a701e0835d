// The panel that fetches the seeds that the state asks for, and shows their histogram.

import { byId, showNotes } from "./dom.js";
import { histogram } from "./histogram.js";
import { markStopped } from "./request.js";
import { LASTING, Menu, state } from "./state.js";
import { plural } from "./units.js";
import { Wanted } from "./wanted.js";

const POLL_MS = 200;

state.declare({ metric: LASTING });

const range = (first, last) => (first === last ? `seed ${first}` : `seeds ${first} to ${last}`);

export class SeedsPanel extends Wanted {
  // `pick` gets a seed, and the router whose cell it is. It is null where no other seed can be shown.
  constructor(source, request, pick, onChange) {
    super(onChange);
    Object.assign(this, { source, request, pick, scenario: request.scenario });
    this.metric = new Menu("metric", this.scenario.metrics.map(({ name, label }) => [name, label]), { id: "seeds-metric", "aria-label": "Metric" });
    byId("seeds-request").prepend(this.metric.element);
    state.watch((changed) => ["metric", "seed"].some((name) => changed.has(name)) && this.#draw());
  }

  clear() {
    const advice = this.scenario.sameness ?? "One seed is one random draw. Run many to see the spread.";
    byId("seeds-status").textContent = this.source.live ? advice : "This file holds only the one seed.";
    showNotes("seeds-note", []);
    this.#draw();
  }

  async load(request, resume, current) {
    const say = (text) => (byId("seeds-status").textContent = text);
    byId("seeds-count").value = request.seeds;
    say("Starting…");
    this.task = await current(this.source.seeds(request, resume));
    while (this.task.status === "running") {
      const { progress, queued, seeds, run } = this.task;
      say(`Running ${plural(seeds, "seed")}: ${queued ? "waiting for others" : progress ? `${Math.round(100 * progress)}%` : "starting"}`);
      this.onChange();
      await current(new Promise((resolve) => setTimeout(resolve, POLL_MS)));
      this.task = await current(this.source.seedsState(run));
    }
    if (this.task.status === "stopped") markStopped("seeds");
    showNotes("seeds-note", this.task.variants.length ? this.task.remarks : []);
    this.#draw();
  }

  #draw() {
    const { scenario, task } = this;
    const name = this.metric.read();
    const cut = (task.cut_short ?? []).map(({ label, earlier_rows: rows }) => {
      const earlier = rows.length ? `; these are ${range(rows[0].seed, rows.at(-1).seed)}, from before` : "";
      return { label, rows, note: `cut short${earlier}` };
    });
    const { seed, router = "" } = this.request.run;
    const order = ({ label }) => router.split(",").indexOf(label);
    const variants = [...(task.variants ?? []), ...cut].sort((a, b) => order(a) - order(b));
    const metric = scenario.metrics.find((each) => each.name === name);
    const pick = this.pick && ((row, label) => this.pick(row.seed, scenario.routers.length ? label : null));
    // The same cells stay in place when only the seed changes, so that a button keeps the focus.
    const drawn = JSON.stringify([task.run, task.status, name]);
    if (drawn !== this.drawn) byId("histogram").replaceChildren(...histogram(scenario, variants, metric, pick));
    this.drawn = drawn;
    const cells = [...byId("histogram").querySelectorAll(".seed")];
    const marked = cells.filter((cell) => cell.classList.toggle("playing", Number(cell.dataset.seed) === seed));
    const seeds = range(task.seed, task.seed + task.seeds - 1);
    const ending = {
      done: `S${seeds.slice(1)}. ${marked.length ? "The dark cell is the one on show" : `Seed ${seed}, on show, is not among them`}.`,
      stopped: `Stopped during ${seeds}.`,
      failed: `Failed: ${task.error}`,
    }[task.status];
    if (ending) byId("seeds-status").textContent = ending;
  }
}
