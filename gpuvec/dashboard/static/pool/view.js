// A pool: jobs on hosts, with the queue and the buses on the same axis, and who waited for what.

import { html, key, plainButton } from "../dom.js";
import { SERIES } from "../drawing.js";
import { Chart } from "../plot.js";
import { LASTING, Menu, OF_RUN, state } from "../state.js";
import { SHARE, TIME, largest, plural, show, sum } from "../units.js";
import { blocksOf } from "./blocks.js";
import { COLOURINGS, OF_TYPES, WARM_UP, categories, colouring, typeOf } from "./colours.js";
import { JobLife, describe } from "./job.js";
import { longestWaits, usersTable } from "./tables.js";
import { Timeline, timelineKeys } from "./timeline.js";

const MOST_LANES = 6;
const CHEAP_EVENTS = 100_000;

state.declare({ colour: LASTING, job: OF_RUN });

export class PoolView {
  constructor({ nodes, warmup_s: warmup }, clock) {
    const [hosts, buses] = ["host", "bus"].map((kind) => nodes.filter((node) => node.kind === kind));
    const types = hosts.some((host) => host.type) ? categories(hosts.map((host) => [typeOf(host), host.gpus]), OF_TYPES) : null;
    Object.assign(this, { clock, hosts, buses, types, warmup });
    this.timeline = new Timeline(this, ({ job }) => state.set({ job }), describe);
    this.life = new JobLife(clock, warmup);
    this.colouring = new Menu("colour", COLOURINGS.filter(([mode]) => types || mode !== "type"), { id: "colouring" });
    this.scale = html("span");
    this.marks = html("span", { class: "legend" });
    this.sample = html("b", { id: "sample" });
    this.plots = html("div");
    this.longest = html("p", { id: "longest-queue" });
    [this.waits, this.users] = [html("section", { class: "card pool" }), html("section", { class: "card pool" })];
    const size = `${plural(hosts.length, "host")}, ${plural(this.timeline.total, "GPU")}; a row for each GPU`;
    const title = html("h2", {}, "Jobs on hosts", html("small", {}, size));
    const legend = html("div", { class: "legend" }, html("label", {}, "Colour", this.colouring.element), this.scale, this.sample, this.marks);
    const counts = types?.keys((name) => `${name}: ${plural(types.totals.get(name), "GPU")}`);
    const head = html("div", { class: "tools" }, title, counts ?? null, legend);
    const main = html("section", { class: "card pool" }, head, this.timeline.element, this.life.element, this.plots, this.longest);
    this.cards = [main, this.waits, this.users];
  }

  show([variant]) {
    const { trace } = variant;
    this.variant = variant;
    this.blocks = trace ? blocksOf(trace, this.timeline) : [];
    this.timeline.show({ variant, blocks: this.blocks });
    this.marks.replaceChildren(...timelineKeys(trace), this.warmup ? key(WARM_UP, "warm-up") : "");
    this.colouring.element.querySelector("[value=user]").hidden = !trace?.users.length;
    this.charts = this.#charts();
    this.plots.replaceChildren(...this.charts.map(({ element }) => element));
    this.longest.replaceChildren(...(trace ? this.#longestQueue() : []));
    const choose = (job) => {
      state.set({ job: job.job });
      this.clock.seek(job.submit_s);
      this.life.element.scrollIntoView({ block: "nearest" });
    };
    [this.waits.hidden, this.users.hidden] = [!trace, !trace?.users.length];
    this.waits.replaceChildren(...(trace ? longestWaits(variant, this.warmup, this.timeline.total, choose) : []));
    this.users.replaceChildren(...(trace ? usersTable(variant, this.warmup) : []));
  }

  update() {
    const { jobs, thinned } = this.variant.trace ?? {};
    let mode = this.colouring.read();
    // With runs left out, the pool would look emptier than it was.
    if (thinned?.runs && state.get("colour") === null) mode = this.colouring.element.value = "use";
    this.sample.textContent = thinned?.runs && mode !== "use" ? `Only ${show(thinned.runs.kept / thinned.runs.of, SHARE, 2)} of the runs are drawn.` : "";
    const chosen = jobs ? state.parsed("job", (text) => jobs.find(({ job }) => String(job) === text), "a job of this seed's trace") : null;
    const { colours, legend } = colouring(jobs ? mode : "use", { ...this, jobs });
    this.scale.replaceChildren(legend);
    this.timeline.show({ colours, chosen });
    this.life.show(chosen, this.variant);
  }

  tick() {
    [this.timeline, this.life, ...this.charts].forEach((part) => part.tick());
  }

  cheap({ metrics }) {
    return metrics.events < CHEAP_EVENTS;
  }

  // When the queue is longest, or else the pool fullest.
  highlight() {
    const { frames, trace } = this.variant;
    const score = (frame) => (frame.start >= this.warmup) * sum(frame.gpus_in_use);
    const fullest = frames.reduce((a, b) => (score(b) > score(a) ? b : a));
    return trace.longest_queue[0]?.time_s ?? (fullest.start + fullest.end) / 2;
  }

  #charts() {
    const { variant, hosts, buses, types } = this;
    const shaded = this.warmup ? [{ start: 0, end: this.warmup, colour: WARM_UP }] : [];
    const chart = (title, series, value, settings) => new Chart(this.clock, title, series, value, { shaded, ...settings });
    const named = (name, colour) => ({ frames: variant.frames, name, colour });
    const inLanes = ({ length }) => {
      const lanes = length <= MOST_LANES ? length : 1;
      return { units: SHARE, lanes, height: 24 + 28 * lanes };
    };
    const charts = [chart("GPUs in use", [variant], (frame) => sum(frame.gpus_in_use), { full: this.timeline.total })];
    if (types?.names.length > 1) {
      const names = types.names.slice(0, MOST_LANES);
      const members = names.map((name) => [...hosts.keys()].filter((host) => typeOf(hosts[host]) === name));
      const share = (frame, i) => sum(members[i].map((host) => frame.gpus_in_use[host])) / sum(members[i].map((host) => hosts[host].gpus));
      const title = `In use, by type${names.length < types.names.length ? ` (the ${names.length} largest)` : ""}`;
      charts.push(chart(title, names.map((name) => named(name, types.colour(name))), share, { ...inLanes(names), full: 1 }));
    }
    if (buses.length) {
      const loads = buses.map(({ id }, i) => named(id, SERIES[i % SERIES.length]));
      charts.push(chart("Bus load, of its bandwidth", loads, (frame, i) => frame.bus_load[i], inLanes(buses)));
    }
    const length = (frame, i) => [frame.queue_length_max, frame.queue_length_mean][i];
    return [...charts, chart("Queue length, jobs", [named("peak", SERIES[4]), named("mean", SERIES[0])], length, { axis: true })];
  }

  #longestQueue() {
    const { frames, trace } = this.variant;
    const [[longest], after] = [trace.longest_queue, this.warmup ? " after the warm-up" : ""];
    const ever = largest(frames.map((frame) => frame.queue_length_max));
    const earlier = ever > (longest?.length ?? 0) ? ` In the warm-up it reached ${show(ever)}.` : "";
    if (!longest) return [`No job stood in the queue${after}.${earlier}`];
    const jump = plainButton(`at ${show(longest.time_s, TIME, 4)}`, () => this.clock.seek(longest.time_s));
    return [`The longest queue${after} was `, html("b", {}, plural(longest.length, "job")), ", ", jump, `.${earlier}`];
  }
}
