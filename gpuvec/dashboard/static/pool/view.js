// A pool: jobs on hosts, with the queue and the buses on the same axis, and its slowest jobs.

import { html, plainButton, row } from "../dom.js";
import { SERIES, depth, rampKey } from "../drawing.js";
import { Chart } from "../plot.js";
import { LASTING, Menu, OF_RUN, state } from "../state.js";
import { SHARE, TIME, ceiling, largest, plural, show, sum } from "../units.js";
import { Timeline, blocksOf, timelineKeys } from "./timeline.js";

const [SLOWEST, MOST_LANES] = [5, 6];
const CHEAP_EVENTS = 100_000;
const COLOURINGS = [["wait", "Job's wait"], ["size", "Job's size"], ["use", "Host's use"]];

state.declare({ colour: LASTING, job: OF_RUN });

export class PoolView {
  constructor({ nodes }, clock) {
    const ofKind = (kind) => nodes.filter((node) => node.kind === kind);
    Object.assign(this, { clock, hosts: ofKind("host"), buses: ofKind("bus") });
    this.timeline = new Timeline(this.hosts, clock, ({ job }) => state.set({ job }), describe);
    this.colouring = new Menu("colour", COLOURINGS, { id: "colouring" });
    this.scale = html("span");
    this.job = html("p", { id: "job", class: "quiet" });
    this.table = html("table", { class: "jobs" });
    this.plots = html("div");
    const size = `${plural(this.hosts.length, "host")}, ${plural(this.timeline.total, "GPU")}; a row for each GPU`;
    const title = html("h2", {}, "Jobs on hosts", html("small", {}, size));
    const legend = html("div", { class: "legend" }, html("label", {}, "Colour", this.colouring.element), this.scale, timelineKeys());
    const head = html("div", { class: "tools" }, title, legend);
    this.cards = [
      html("section", { class: "card" }, head, this.timeline.element, this.job, this.plots),
      html("section", { class: "card" }, html("h2", {}, "Longest waits"), this.table),
    ];
  }

  show([variant]) {
    const { clock, timeline, buses } = this;
    const named = (name, colour) => ({ frames: variant.frames, name, colour });
    const lengths = [named("peak", SERIES[4]), named("mean", SERIES[0])];
    const length = (frame, i) => [frame.queue_length_max, frame.queue_length_mean][i];
    this.variant = variant;
    timeline.show({ variant, blocks: variant.trace ? blocksOf(variant.trace, timeline) : [] });
    this.charts = [
      new Chart(clock, "GPUs in use", [variant], (frame) => sum(frame.gpus_in_use), { full: timeline.total }),
      new Chart(clock, "Queue length, jobs", lengths, length, { axis: !buses.length }),
    ];
    if (buses.length) {
      const loads = buses.map(({ id }, i) => named(id, SERIES[i % SERIES.length]));
      const lanes = buses.length <= MOST_LANES ? buses.length : 1;
      const settings = { units: SHARE, axis: true, lanes, height: 24 + 28 * lanes };
      this.charts.push(new Chart(clock, "Bus load, of its bandwidth", loads, (frame, i) => frame.bus_load[i], settings));
    }
    this.plots.replaceChildren(...this.charts.map(({ element }) => element));
    this.#listSlowest();
  }

  update() {
    const jobs = this.variant.trace?.jobs;
    this.#choose(jobs ? state.parsed("job", (text) => jobs.find(({ job }) => String(job) === text), "a job of this seed") : null);
    this.#recolour();
  }

  tick() {
    [this.timeline, ...this.charts].forEach((part) => part.tick());
  }

  cheap({ metrics }) {
    return metrics.events < CHEAP_EVENTS;
  }

  // When the queue is longest, or else the pool fullest.
  highlight() {
    const score = (frame) => frame.queue_length_mean * 1e9 + sum(frame.gpus_in_use);
    const best = this.variant.frames.reduce((a, b) => (score(b) > score(a) ? b : a));
    return (best.start + best.end) / 2;
  }

  #choose(job) {
    this.job.textContent = job ? describe(job).replaceAll("\n", " · ") : "Click a job for its life, or drag to move in time.";
    this.timeline.show({ chosen: job });
  }

  #listSlowest() {
    const end = this.variant.frames.at(-1)?.end;
    const waited = (job) => job.wait_s ?? end - job.submit_s;
    const jobs = (this.variant.trace?.jobs ?? []).filter((job) => job.status !== "rejected");
    const rows = jobs.toSorted((a, b) => waited(b) - waited(a)).slice(0, SLOWEST).map((job) => {
      const name = plainButton(`job ${job.job}`, () => {
        state.set({ job: job.job });
        this.clock.seek(job.start_s ?? job.submit_s);
      });
      const wait = `${job.wait_s === null ? "over " : ""}${show(waited(job), TIME)}`;
      return row("td", name, show(job.gpus), show(job.submit_s, TIME), wait, show(job.jct_s, TIME), show(job.restarts), job.status);
    });
    this.table.replaceChildren(row("th", "Job", "GPUs", "submitted at", "wait", "JCT", "restarts", "status"), ...rows);
  }

  #recolour() {
    const jobs = this.variant.trace?.jobs;
    const chosen = this.colouring.read();
    const mode = jobs ? chosen : "use";
    let [share, scale] = [null, ["0", "100% of its GPUs"]];
    if (mode === "wait") {
      // A scale that ended at the longest wait would make microseconds look like trouble.
      const typical = sum(jobs.map((job) => job.jct_s ?? 0)) / (jobs.length || 1);
      const top = ceiling(Math.max(largest(jobs.map((job) => job.wait_s ?? 0)), typical / 10), TIME);
      [share, scale] = [(job) => job.wait_s / top, ["0", show(top, TIME)]];
    } else if (mode === "size") {
      const top = Math.max(largest(jobs.map((job) => (job.start_s === null ? 0 : job.gpus))), 2);
      [share, scale] = [(job) => Math.log(job.gpus) / Math.log(top), ["1", `${show(top)} GPUs, log scale`]];
    }
    this.scale.replaceChildren(rampKey(depth, ...scale));
    this.timeline.show({ share });
  }
}

function describe(job) {
  const at = (time) => show(time, TIME, 4);
  return [
    `job ${job.job}${job.id ? ` (${job.id})` : ""}: ${plural(job.gpus, "GPU")}, ${job.status}`,
    `submitted at ${at(job.submit_s)}`,
    job.start_s === null ? "never started" : `started at ${at(job.start_s)}, after ${show(job.wait_s, TIME)}`,
    job.end_s === null ? null : `ended at ${at(job.end_s)}`,
    job.restarts ? plural(job.restarts, "restart") : null,
  ].filter(Boolean).join("\n");
}
