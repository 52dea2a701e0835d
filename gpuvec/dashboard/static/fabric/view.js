// A fabric: its routers side by side, the whole network over time, and one link's history and flows.

import { html, keepingFocus } from "../dom.js";
import { heat, rampKey } from "../drawing.js";
import { Chart, frameIndex } from "../plot.js";
import { LASTING, Menu, OF_RUN, state } from "../state.js";
import { StageTimeline } from "../training/timeline.js";
import { BYTES, RATE, SHARE, TIME, ceiling, largest, show, sum } from "../units.js";
import { Flows } from "./flows.js";
import { History } from "./history.js";
import { deepQueue, dropCharts, hottestFrame, linkName, losesChunks, passing, pausedShare } from "./links.js";
import { meshes } from "./matrix.js";
import { Network } from "./network.js";
import { Panel } from "./panel.js";
import { serverGroups } from "./servers.js";
import { faultKeys, markKey, weathermapKeys } from "./weathermap.js";

const ofBuffer = (name) => (frame, link, full) => (link.buffer_bytes ? frame[name][link.id] / (full ?? link.buffer_bytes) : 0);
const COLOURINGS = {
  peak: { title: "Peak queue", share: ofBuffer("queue_max_bytes"), queue: true },
  mean: { title: "Mean queue", share: ofBuffer("queue_mean_bytes"), queue: true },
  busy: { title: "Utilisation", share: (frame, link) => frame.utilization[link.id] },
  relative: { title: "Utilisation, to its peak", share: (frame, link, full, peak) => frame.utilization[link.id] / peak, relative: true },
  paused: { title: "Time paused", share: (frame, link) => pausedShare(frame, link.id), pfc: true },
};
const [CHEAP_LINK_US, CHEAP_EVENTS] = [500_000, 10_000];
const LINGER = 3; // frames, so that a mark can be seen during play

// `focus` names the router whose worst link and moment are shown until others are chosen.
state.declare({ colour: LASTING, whole: LASTING, link: OF_RUN, focus: OF_RUN, servers: OF_RUN });

export class FabricView {
  #settings = {}; // what `update` reads from the state, for the panels
  #peak = 1; // the highest utilisation, rounded up
  #full = null; // the queue at the top of all scales, where links have no buffers of their own

  constructor(topology, clock, variants, { workloads }) {
    const network = new Network(topology);
    const choose = (link) => state.set({ link: network.keyOf(link), servers: null, flows: null });
    Object.assign(this, { network, clock, workloads, groups: serverGroups(network) });
    this.toHosts = network.links.filter((link) => network.node.get(link.dst).kind === "host");
    const offered = Object.entries(COLOURINGS).filter(([, { queue, pfc }]) => (network.queues || !queue) && (network.pfc || !pfc));
    this.colouring = new Menu("colour", offered.map(([name, { title }]) => [name, title]), { id: "colouring" });
    this.servers = new Menu("servers", this.groups.map(({ name, servers }) => [String(servers[0][0].node.server), name]), { id: "servers" });
    this.whole = html("input", { id: "whole", type: "checkbox", onchange: () => state.set({ whole: this.whole.checked ? 1 : null }) });
    // Only its first letter is a step for Back.
    const oninput = () => state.set({ find: this.find.value || null }, { replace: state.get("find") !== null });
    this.find = html("input", { id: "find", type: "search", placeholder: "leaf0 > spine", oninput });
    const parts = { meshes: network.crowded ? meshes(network) : [], groups: this.groups };
    this.panels = variants.map((variant) => new Panel(network, parts, clock, variant, this.#settings, choose));
    this.history = new History(network, clock);
    [this.scale, this.marks, this.flowsTitle] = [html("span"), html("span"), html("span")];
    this.faultKeys = html("span", { class: "legend" });
    [this.plots, this.stages, this.flowLists] = [html("div"), html("div", { class: "stack" }), html("div", { class: "pair" })];
    const controls = [
      html("label", {}, "Colour", this.colouring.element),
      this.scale,
      html("label", {}, this.whole, "Whole run"),
      html("label", {}, "Find links", this.find),
      this.groups.length > 1 ? html("label", {}, "Servers", this.servers.element) : null,
    ];
    const overview = html("section", { class: "card" }, html("h2", {}, "All links"), this.plots);
    const hint = html("small", {}, "over the whole run, with their whole sizes. Those under way are shaded");
    this.flowsCard = html("section", { id: "link-flows", class: "card" }, html("h2", {}, this.flowsTitle, hint), this.flowLists);
    this.cards = [
      this.stages,
      html("div", { class: "card legend" }, controls, weathermapKeys(network), this.marks, this.faultKeys),
      html("div", { class: "pair" }, this.panels.map((panel) => panel.element)),
      html("div", { class: "pair" }, overview, this.history.element),
      this.flowsCard,
    ];
  }

  show(variants) {
    const { links, queues, pfc, trims, buffers } = this.network;
    this.variants = variants;
    this.timelines = variants.filter(({ trace }) => trace?.stages?.length).map((variant) => new StageTimeline(this.clock, variant));
    this.stages.replaceChildren(...this.timelines.map(({ element }) => element));
    this.#settings.recent = LINGER * largest(variants.map((variant) => variant.frames[0]?.end ?? 0));
    this.#full = pfc ? deepQueue(links, variants) : null;
    this.#peak = Math.min(ceiling(largest(variants.flatMap(({ frames }) => frames.map((frame) => largest(frame.utilization)))), SHARE), 1);
    const marks = [variants.some(losesChunks) && "losing", variants.some(({ trace }) => trace?.deadlock?.length) && "deadlocked"];
    this.faultKeys.replaceChildren(...faultKeys(variants[0].faults), ...marks.filter(Boolean).map(markKey));
    this.panels.forEach((panel, i) => panel.show(variants[i]));
    const chart = (title, value, settings) =>
      new Chart(this.clock, title, variants, value, { shaded: passing(variants[0].faults), ...settings });
    const total = (title, value, axis) => chart(title, value, { cumulative: true, height: 38, axis });
    const rate = (frame) => sum(this.toHosts.map((link) => link.bandwidth_gbps * frame.utilization[link.id]));
    const [lanes, full] = [variants.length, this.#full ?? largest(buffers)];
    const pauses = () => [
      chart("Links paused, mean", (frame) => sum(links.map(({ id }) => pausedShare(frame, id))), { lanes, height: 62 }),
      total("Pauses so far", (frame) => sum(frame.pauses)),
    ];
    const others = queues
      ? [
          chart("Deepest queue", (frame) => largest(frame.queue_max_bytes), { units: BYTES, lanes, height: 62, full }),
          ...(pfc ? pauses() : []),
          ...(trims ? [total("Trims so far, chunks", (frame) => sum(frame.trims))] : []),
          ...dropCharts(variants, sum).map(([title, value]) => total(title, value)),
          total("Route changes so far", (frame) => frame.route_changes, true),
        ]
      : [chart("Busiest link", (frame) => largest(frame.utilization), { units: SHARE, lanes, height: 62, axis: true })];
    this.charts = [chart("Throughput to hosts", rate, { units: RATE, lanes, height: 62 }), ...others];
    this.plots.replaceChildren(...this.charts.map(({ element }) => element));
  }

  update() {
    const { network, variants } = this;
    const colour = this.colouring.read();
    const { share: ofFull, queue, relative } = COLOURINGS[colour];
    const link = state.parsed("link", network.linkAt, `a link such as ${network.keyOf(network.wired[0])}`) ?? this.#worst(this.#focus() ?? this.panels[0]);
    const whole = (this.whole.checked = state.oneOf("whole", ["1"]) !== null);
    const share = (frame, own) => ofFull(frame, own, this.#full, this.#peak);
    const { recent } = Object.assign(this.#settings, { chosen: link?.id ?? null, colour, share, whole, group: this.#group(link) });
    if (this.find.value !== (state.get("find") ?? "")) this.find.value = state.get("find") ?? "";

    const { buffers } = network;
    const ownBuffer = buffers.length === 1 ? `${show(buffers[0], BYTES)} (full)` : "a full buffer";
    const full = network.pfc ? `${show(this.#full, BYTES)} (of ${show(buffers[0], BYTES)} shared)` : ownBuffer;
    this.scale.replaceChildren(rampKey(heat, "0", queue ? full : show(relative ? this.#peak : 1, SHARE)));
    this.marks.textContent = network.queues && recent && !whole ? `(last ${show(recent, TIME)})` : "";
    this.history.show(variants, link ?? network.wired[0], this.#full);
    const traced = link ? variants.filter(({ trace }) => trace?.link_flows) : [];
    this.flows = traced.map((variant) => new Flows(this.clock, variant, link.id, this.workloads));
    this.flowsTitle.textContent = link ? `Flows on ${linkName(link)}` : "";
    this.flowLists.replaceChildren(...this.flows.map(({ element }) => element));
    this.flowsCard.hidden = !traced.length;
    this.panels.forEach((panel) => keepingFocus(panel.element, () => panel.ports.update()));
  }

  tick() {
    [...this.timelines, ...this.panels, ...this.charts, this.history, ...this.flows].forEach((part) => part.tick());
  }

  // The engine's cost follows links and time, whether they are busy or not. The flow level's follows events.
  cheap({ frames, metrics }) {
    const { links, queues } = this.network;
    return queues ? links.length * frames.at(-1).end_us < CHEAP_LINK_US : metrics.events + links.length < CHEAP_EVENTS;
  }

  highlight() {
    const panel = this.#focus();
    const best = panel?.frames.length ? hottestFrame(panel.frames, this.#worst(panel).id) : this.#busyFrame();
    return best.start + 0.99 * (best.end - best.start);
  }

  // When queues are deep, or else links busy, and, if ever, a fault holds, a route changes, or a link trims or is paused:
  // past the first rush, with all still going.
  #busyFrame() {
    const [variants, { queues }] = [this.variants.filter(({ trace }) => trace), this.network];
    const until = Math.min(...variants.map((variant) => variant.frames.at(-1).end));
    const moments = variants.flatMap((variant) => variant.frames).filter((frame) => frame.end <= until);
    const [first] = variants;
    const loads = first.frames.map((frame) => sum(queues ? frame.queue_mean_bytes : frame.utilization));
    const faulty = ({ start, end }) => first.faults.some((fault) => fault.start <= start && end <= fault.end);
    const weight = (frame) => (faulty(frame) ? 100 : 1) * (frame.route_changes ? 3 : 1) * ((frame.trims ?? frame.paused_us)?.some(Boolean) ? 3 : 1);
    // Rates jump at the flow level, so its short last frame would often look the busiest.
    const eligible = ({ end }) => end > until / 8 && (queues || end < until);
    const score = (frame) => eligible(frame) * weight(frame) * loads[frameIndex(first.frames, (frame.start + frame.end) / 2)];
    return moments.reduce((a, b) => (score(b) > score(a) ? b : a));
  }

  #focus() {
    const label = state.oneOf("focus", this.variants.map((variant) => variant.label));
    return this.panels.find(({ variant }) => variant.label === label);
  }

  #worst(panel) {
    return panel.ports.sorted(null)[0];
  }

  // The servers that were asked for, or else those nearest to the link.
  #group(link) {
    const { groups, servers } = this;
    const near = ({ hosts, leaves }) => [link?.src, link?.dst].some((end) => hosts.has(end) || leaves.has(end));
    const own = groups.findIndex(({ hosts }) => hosts.has(link?.src) || hosts.has(link?.dst));
    const asked = servers.values.indexOf(state.oneOf("servers", servers.values));
    const place = [asked, own, groups.findIndex(near), 0].find((index) => index >= 0);
    servers.element.selectedIndex = place;
    return groups[place];
  }
}
