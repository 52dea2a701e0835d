// Fetches the run that the state asks for, follows it as it goes, and hands it to the view.

import { Clock, isOfClock } from "./clock.js";
import { byId } from "./dom.js";
import { colourOf } from "./drawing.js";
import { timedFaults } from "./fabric/links.js";
import { FabricView } from "./fabric/view.js";
import { PoolView } from "./pool/view.js";
import { markStopped } from "./request.js";
import { showResults } from "./results.js";
import { state } from "./state.js";
import { largest, plural } from "./units.js";
import { Wanted } from "./wanted.js";

const VIEWS = { fabric: FabricView, pool: PoolView };
const REDRAW_MS = 150;
const REDRAW_SHARE = 0.2; // of the time, at most, while frames come

export class Runs extends Wanted {
  variants = []; // each with its frames so far, and in the end its trace
  clock = new Clock();
  #view = null;
  #layout = "";
  #topology = {};
  #redraw = 0;
  #drawMs = 0;

  constructor(source, scenario, onChange) {
    super(onChange);
    Object.assign(this, { source, scenario });
    state.watch((changed, byAddress) => {
      if (byAddress) this.clock.pause();
      if (!this.variants.length) return;
      if (byAddress || ![...changed].every(isOfClock)) this.#view.update();
      if (changed.has("focus")) this.#cover();
      this.clock.read();
      this.#view.tick();
    });
  }

  // Whether many seeds like the one on show would take so little time that they can run unasked.
  get cheap() {
    return !this.busy && this.task.status === "done" && this.variants.every((variant) => variant.trace && this.#view.cheap(variant.trace));
  }

  clear() {
    clearTimeout(this.#redraw);
    [this.#redraw, this.variants] = [0, []];
    this.clock.pause();
    this.clock.cover(0, 0);
    // It keeps its place, so that the page does not jump.
    byId("view").style.visibility = "hidden";
    byId("status").textContent = "Starting…";
    showResults(this.scenario, [], {});
  }

  async load(request, resume, current, signal) {
    const { source } = this;
    byId("progress").hidden = false;
    try {
      this.task = await current(source.run(request, resume));
      await this.#prepare(current);
      // A router's trace is fetched as soon as it is there, and so outlasts a stop.
      const fetches = [];
      const onState = (task) => {
        this.task = task;
        this.onChange();
        showProgress(task);
        task.variants.forEach(({ stage }, place) => {
          if (stage === "done") (fetches[place] ??= this.#fetchTrace(this.variants[place], current)).catch(() => {});
        });
      };
      const onFrame = (frame) => this.#add(frame);
      onState(this.task.status === "done" ? this.task : await current(source.follow(this.task.run, onState, onFrame, signal)));
      await current(Promise.all(fetches));
      this.variants.forEach((variant) => (variant.cut = !variant.trace));
      this.#draw();
      const { status, seed, error } = this.task;
      if (status === "failed") throw new Error(`the run failed: ${error}`);
      if (status === "stopped") markStopped("run");
      const again = source.live ? "; Run finishes it" : "";
      const done = `Done: seed ${seed}, ${plural(this.variants[0].frames.length, "frame")}`;
      byId("status").textContent = status === "done" ? done : `Stopped${again}`;
    } catch (error) {
      if (!signal.aborted) byId("status").textContent = "Failed";
      throw error;
    } finally {
      if (!signal.aborted) byId("progress").hidden = true;
    }
  }

  async #prepare(current) {
    const { source, scenario, task } = this;
    const labels = task.variants.map(({ label }) => label);
    const faults = timedFaults(await current(source.faults(task.seed, task.point)));
    if (this.#topology.point !== task.point) this.#topology = { ...(await current(source.topology(task.point))), point: task.point };
    this.variants = labels.map((label) => ({ label, colour: colourOf(scenario, label), faults, frames: [], trace: null, cut: false }));
    const layout = JSON.stringify([task.point, labels]);
    if (layout !== this.#layout) {
      this.#view = new VIEWS[scenario.kind](this.#topology, this.clock, this.variants, scenario);
      this.#layout = layout;
      byId("view").replaceChildren(...this.#view.cards);
    }
    this.#draw();
    byId("view").style.visibility = "";
  }

  #add({ variant: place, index, ...frame }) {
    const variant = this.variants[place];
    if (variant.trace) return;
    // The server sends the frames again from the start when they have merged.
    variant.frames = [...variant.frames.slice(0, index), timed(frame)];
    this.#drawSoon();
  }

  async #fetchTrace(variant, current) {
    const trace = await current(this.source.trace(this.task.run, variant.label));
    Object.assign(variant, { trace, frames: trace.frames.map(timed) });
    this.#drawSoon();
  }

  #drawSoon() {
    this.#redraw ||= setTimeout(() => this.#draw(), Math.max(REDRAW_MS, this.#drawMs / REDRAW_SHARE));
  }

  #draw() {
    const began = performance.now();
    clearTimeout(this.#redraw);
    this.#redraw = 0;
    this.#view.show(this.variants);
    this.#cover();
    this.#view.update();
    this.#view.tick();
    showResults(this.scenario, this.variants, this.task);
    this.#drawMs = performance.now() - began;
  }

  // A run opens at its most telling moment. Until it ends, the playhead follows it.
  #cover() {
    const { variants } = this;
    const reached = (variant) => variant?.frames.at(-1)?.end ?? 0;
    const ended = this.task.status !== "running" && variants.some(({ trace }) => trace);
    const opening = ended ? this.#view.highlight() : reached(variants.findLast(({ frames }) => frames.length));
    this.clock.cover(largest(variants.map(reached)), opening);
  }
}

function timed(frame) {
  const [start, end] = "end_s" in frame ? [frame.start_s, frame.end_s] : [frame.start_us / 1e6, frame.end_us / 1e6];
  return { ...frame, start, end };
}

function showProgress({ variants, queued, status }) {
  const { label, stage, progress } = variants.find((variant) => variant.stage !== "done") ?? variants.at(-1);
  const compiling = ["waiting", "compiling"].includes(stage);
  const going = queued ? "Waiting for other runs…" : compiling ? `Compiling for ${label}…` : `Running ${label}: ${Math.round(100 * progress)}%`;
  byId("status").textContent = status === "running" ? going : "Loading…";
  if (compiling) byId("progress").removeAttribute("value");
  else byId("progress").value = progress;
}
