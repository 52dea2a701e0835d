// The chosen link over time, and the flows that it carries at the playhead.

import { html, key, options } from "../dom.js";
import { Chart } from "../plot.js";
import { BYTES, RATE, SHARE, TIME, largest, show } from "../units.js";
import { countsOf, crossings, faultWords, hasQueues, linkName, passing, pausedShare } from "./links.js";

const [MOST_PAIRS, MOST_FAULTS] = [6, 3];

export class History {
  #crossings = [];

  constructor(topology, clock, choose) {
    const { links } = topology;
    Object.assign(this, { links, clock, queues: hasQueues(links), counts: countsOf(topology), pfc: topology.queue === "pfc" });
    const about = { id: "link", "aria-label": "Link", onchange: () => choose(links[this.menu.value]) };
    this.menu = html("select", about, options(links.map((link) => [link.id, linkName(link)])));
    this.facts = html("small");
    this.faults = html("div", { id: "link-faults", class: "quiet" });
    this.flows = html("div", { id: "link-flows", class: "quiet" });
    this.plots = html("div");
    const head = html("div", { class: "tools" }, html("h2", {}, "One link", this.facts), this.menu);
    this.element = html("section", { class: "card" }, head, this.plots, this.faults, this.flows);
  }

  // `full` is the top of the queue's scale, where that is not the link's buffer.
  show(variants, id, full) {
    const link = this.links[id];
    const buffer = link.buffer_bytes ? `${show(link.buffer_bytes, BYTES)} ${this.pfc ? "shared" : "buffer"}` : "no buffer";
    this.menu.value = id;
    this.facts.textContent = [show(link.bandwidth_gbps, RATE), show(link.delay_us / 1e6, TIME), ...(this.queues ? [buffer] : [])].join(" · ");
    const faults = variants[0].faults.filter(({ links }) => links.includes(id));
    this.faults.textContent = listFaults(faults, largest(variants.map(({ frames }) => frames.at(-1)?.end ?? 0)));
    const plot = (title, value, settings) => new Chart(this.clock, title, variants, value, { shaded: passing(faults), ...settings });
    const chart = (title, column, settings) => plot(title, (frame) => frame[column][id], settings);
    const lanes = variants.length;
    const pauses = () => [
      plot("Time paused", (frame) => pausedShare(frame, id), { units: SHARE, lanes, height: 62, full: 1 }),
      chart("Pauses so far", "pauses", { cumulative: true, height: 38 }),
    ];
    this.charts = this.queues
      ? [
          chart("Utilisation", "utilization", { units: SHARE, lanes, height: 62, full: 1 }),
          chart("Peak queue", "queue_max_bytes", { units: BYTES, lanes, height: 62, full: full ?? link.buffer_bytes }),
          ...(this.pfc ? pauses() : []),
          ...(this.counts.includes("trims") ? [chart("Trims so far, chunks", "trims", { cumulative: true })] : []),
          chart("Drops so far, chunks", "drops", { cumulative: true, axis: true }),
        ]
      : [chart("Utilisation", "utilization", { units: SHARE, lanes, height: 124, axis: true })];
    this.plots.replaceChildren(...this.charts.map(({ element }) => element));
    this.#crossings = variants.filter((variant) => this.queues && variant.trace).map(({ colour, trace }) => ({
      colour,
      spans: crossings(trace, id),
      unlisted: trace.flows.some((flow) => flow.start_us !== null && !flow.path),
    }));
  }

  tick() {
    const { time } = this.clock;
    this.charts.forEach((chart) => chart.tick());
    const lines = this.#crossings.map(({ colour, spans, unlisted }) => {
      const pairs = spans.filter(({ start, end }) => start <= time && time < end).map(({ pair }) => pair);
      const more = pairs.length > MOST_PAIRS ? ` and ${pairs.length - MOST_PAIRS} more` : "";
      const named = pairs.length ? `${pairs.length} (hosts ${pairs.slice(0, MOST_PAIRS).join(", ")}${more})` : "none";
      const known = !unlisted ? named : pairs.length ? `at least ${named}` : "not recorded, as they have no one route";
      return html("div", {}, key(colour, `Flows routed here now: ${known}`));
    });
    this.flows.replaceChildren(...lines);
  }
}

// A fault may recur until long after the run's `end`.
function listFaults(faults, end) {
  const until = (fault) => (fault.end < Infinity ? ` to ${show(fault.end, TIME)}` : "");
  const listed = faults.toSorted((a, b) => a.start - b.start).filter(({ start }, i) => i === 0 || start < end);
  const spans = listed.slice(0, MOST_FAULTS).map((fault) => `${faultWords(fault)} from ${show(fault.start, TIME)}${until(fault)}`);
  const more = listed.length > MOST_FAULTS ? `; and ${show(listed.length - MOST_FAULTS)} more` : "";
  return spans.length ? `Faults: ${spans.join("; ")}${more}` : "";
}
