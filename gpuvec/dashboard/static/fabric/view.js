// A fabric: its routers side by side, the whole network over time, and one link's history.

import { html, options } from "../dom.js";
import { heat, rampKey } from "../drawing.js";
import { Chart, frameIndex } from "../plot.js";
import { StageTimeline } from "../training/timeline.js";
import { BYTES, RATE, SHARE, TIME, largest, show, sum } from "../units.js";
import { History } from "./history.js";
import { deepQueue, hasQueues, passing, pausedShare } from "./links.js";
import { Panel } from "./panel.js";
import { faultKeys, markKey, weathermapKeys } from "./weathermap.js";

const ofBuffer = (name) => (frame, link, full) => (link.buffer_bytes ? frame[name][link.id] / (full ?? link.buffer_bytes) : 0);
const COLOURINGS = [
  { title: "Peak queue", share: ofBuffer("queue_max_bytes"), queue: true },
  { title: "Mean queue", share: ofBuffer("queue_mean_bytes"), queue: true },
  { title: "Utilisation", share: (frame, link) => frame.utilization[link.id] },
  { title: "Time paused", share: (frame, link) => pausedShare(frame, link.id), pfc: true },
];
const [CHEAP_LINK_US, CHEAP_EVENTS] = [500_000, 10_000];
const LINGER = 3; // frames, so that a mark can be seen during play

export class FabricView {
  #settings = { chosen: null, share: null, whole: false, recent: 0 };
  #picked = false;
  #full = null; // the queue at the top of all scales, where links have no buffers of their own

  constructor(topology, clock, variants) {
    const hosts = new Set(topology.nodes.filter((node) => node.kind === "host").map((node) => node.id));
    const choose = ({ id }) => {
      this.#picked = true;
      this.#update(id);
    };
    const onchange = () => this.#update(this.#settings.chosen);
    Object.assign(this, { links: topology.links, clock, queues: hasQueues(topology.links), pfc: topology.queue === "pfc", trims: topology.queue === "trim" });
    this.toHosts = topology.links.filter((link) => hosts.has(link.dst));
    const colourings = COLOURINGS.flatMap(({ title, queue, pfc }, i) => ((queue && !this.queues) || (pfc && !this.pfc) ? [] : [[i, title]]));
    this.colouring = html("select", { id: "colouring", onchange }, options(colourings));
    this.whole = html("input", { id: "whole", type: "checkbox", onchange });
    this.scale = html("span");
    this.marks = html("span");
    this.faultKeys = html("span", { class: "legend" });
    this.panels = variants.map((variant) => new Panel(topology, clock, variant, this.#settings, choose));
    this.history = new History(topology, clock, choose);
    this.plots = html("div");
    this.topology = topology;
    this.stages = html("div", { class: "stack" });
    const controls = [html("label", {}, "Colour", this.colouring), this.scale, html("label", {}, this.whole, "Whole run")];
    const overview = html("section", { class: "card" }, html("h2", {}, "All links"), this.plots);
    this.cards = [
      this.stages,
      html("div", { class: "card legend" }, controls, weathermapKeys(topology), this.marks, this.faultKeys),
      html("div", { class: "pair" }, this.panels.map((panel) => panel.element)),
      html("div", { class: "pair" }, overview, this.history.element),
    ];
  }

  show(variants) {
    this.variants = variants;
    this.timelines = variants.filter(({ trace }) => trace?.stages?.length).map((variant) => new StageTimeline(this.topology, this.clock, variant));
    this.stages.replaceChildren(...this.timelines.map(({ element }) => element));
    this.#settings.recent = LINGER * largest(variants.map((variant) => variant.frames[0]?.end ?? 0));
    this.#full = this.pfc ? deepQueue(this.links, variants) : null;
    const deadlocked = variants.some(({ trace }) => trace?.deadlock?.length);
    this.faultKeys.replaceChildren(...faultKeys(variants[0].faults), ...(deadlocked ? [markKey("deadlocked")] : []));
    this.panels.forEach((panel, i) => panel.show(variants[i]));
    const chart = (title, value, settings) =>
      new Chart(this.clock, title, variants, value, { shaded: passing(variants[0].faults), ...settings });
    const rate = (frame) => sum(this.toHosts.map((link) => link.bandwidth_gbps * frame.utilization[link.id]));
    const [lanes, full] = [variants.length, this.#full ?? largest(this.links.map((link) => link.buffer_bytes))];
    const pauses = () => [
      chart("Links paused, mean", (frame) => sum(this.links.map(({ id }) => pausedShare(frame, id))), { lanes, height: 62 }),
      chart("Pauses so far", (frame) => sum(frame.pauses), { cumulative: true, height: 38 }),
    ];
    const others = this.queues
      ? [
          chart("Deepest queue", (frame) => largest(frame.queue_max_bytes), { units: BYTES, lanes, height: 62, full }),
          ...(this.pfc ? pauses() : []),
          ...(this.trims ? [chart("Trims so far, chunks", (frame) => sum(frame.trims), { cumulative: true, height: 38 })] : []),
          chart("Drops so far, chunks", (frame) => sum(frame.drops), { cumulative: true, height: 38 }),
          chart("Route changes so far", (frame) => frame.route_changes, { cumulative: true, height: 38, axis: true }),
        ]
      : [chart("Busiest link", (frame) => largest(frame.utilization), { units: SHARE, lanes, height: 62, axis: true })];
    this.charts = [chart("Throughput to hosts", rate, { units: RATE, lanes, height: 62 }), ...others];
    this.plots.replaceChildren(...this.charts.map(({ element }) => element));
    // A link that the user chose stays for as long as the run does; a new run shows its own worst.
    this.#picked &&= variants.some((variant) => variant.frames.length);
    this.#update(this.#picked ? this.#settings.chosen : (this.panels[0].worst[0]?.id ?? null));
  }

  update() {
    this.timelines.forEach((timeline) => timeline.update());
  }

  tick() {
    [...this.timelines, ...this.panels, ...this.charts, this.history].forEach((part) => part.tick());
  }

  // The engine's cost follows links and time, whether they are busy or not. The flow level's follows events.
  cheap({ frames, metrics }) {
    if (!this.queues) return metrics.events + this.links.length < CHEAP_EVENTS;
    return this.links.length * frames.at(-1).end_us < CHEAP_LINK_US;
  }

  // When queues are deep, or else links busy, and, if ever, a fault holds, a route changes, or a link trims or is paused:
  // past the first rush, with all still going.
  highlight() {
    const until = Math.min(...this.variants.map((variant) => variant.frames.at(-1).end));
    const moments = this.variants.flatMap((variant) => variant.frames).filter((frame) => frame.end <= until);
    const [first] = this.variants;
    const column = this.queues ? "queue_mean_bytes" : "utilization";
    const load = (time) => sum(first.frames[frameIndex(first.frames, time)][column]);
    const faulty = ({ start, end }) => first.faults.some((fault) => fault.start <= start && end <= fault.end);
    const weight = (frame) => (faulty(frame) ? 100 : 1) * (frame.route_changes ? 3 : 1) * ((frame.trims ?? frame.paused_us)?.some(Boolean) ? 3 : 1);
    // Rates jump at the flow level, so its short last frame would often look the busiest.
    const eligible = ({ end }) => end > until / 8 && (this.queues || end < until);
    const score = (frame) => eligible(frame) * weight(frame) * load((frame.start + frame.end) / 2);
    const best = moments.reduce((a, b) => (score(b) > score(a) ? b : a));
    return best.start + 0.99 * (best.end - best.start);
  }

  // After a change of the chosen link, the colours or the frames.
  #update(chosen) {
    const { share: ofFull, queue } = COLOURINGS[this.colouring.value];
    const share = (frame, link) => ofFull(frame, link, this.#full);
    const { recent } = Object.assign(this.#settings, { chosen, share, whole: this.whole.checked });
    const buffers = [...new Set(this.links.map((link) => link.buffer_bytes).filter(Boolean))];
    const ownBuffer = buffers.length === 1 ? `${show(buffers[0], BYTES)} (full)` : "a full buffer";
    const full = this.pfc ? `${show(this.#full, BYTES)} (of ${show(buffers[0], BYTES)} shared)` : ownBuffer;
    this.scale.replaceChildren(rampKey(heat, "0", queue ? full : "100%"));
    this.marks.textContent = this.queues && recent && !this.whole.checked ? `(last ${show(recent, TIME)})` : "";
    this.history.show(this.variants, chosen ?? 0, this.#full);
    this.history.tick();
    this.panels.forEach((panel) => panel.tick(true));
  }
}
