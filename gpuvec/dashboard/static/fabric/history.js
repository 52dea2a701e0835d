// The chosen link over time.

import { html } from "../dom.js";
import { Chart } from "../plot.js";
import { BYTES, RATE, SHARE, TIME, largest, show, showLike } from "../units.js";
import { dropCharts, faultWords, linkName, passing, pausedShare } from "./links.js";

const MOST_FAULTS = 3;

export class History {
  constructor(network, clock) {
    Object.assign(this, { network, clock, name: html("span", { id: "link" }), facts: html("small"), plots: html("div") });
    this.faults = html("div", { id: "link-faults", class: "quiet" });
    this.element = html("section", { class: "card" }, html("h2", {}, this.name, this.facts), this.plots, this.faults);
  }

  // `full` is the top of the queue's scale, where that is not the link's buffer.
  show(variants, link, full) {
    const [{ id }, { queues, pfc, trims }] = [link, this.network];
    const buffer = link.buffer_bytes ? `${show(link.buffer_bytes, BYTES)} ${pfc ? "shared" : "buffer"}` : "no buffer";
    this.name.textContent = linkName(link);
    this.facts.textContent = [show(link.bandwidth_gbps, RATE), show(link.delay_us / 1e6, TIME), ...(queues ? [buffer] : [])].join(" · ");
    const faults = variants[0].faults.filter(({ links }) => links.includes(id));
    this.faults.textContent = listFaults(faults, largest(variants.map(({ frames }) => frames.at(-1)?.end ?? 0)));
    const plot = (title, value, settings) => new Chart(this.clock, title, variants, value, { shaded: passing(faults), ...settings });
    const chart = (title, column, settings) => plot(title, (frame) => frame[column][id], settings);
    const lanes = variants.length;
    const pauses = () => [
      plot("Time paused", (frame) => pausedShare(frame, id), { units: SHARE, lanes, height: 62, full: 1 }),
      chart("Pauses so far", "pauses", { cumulative: true, height: 38 }),
    ];
    const drops = dropCharts(variants, (counts) => counts[id]);
    this.charts = queues
      ? [
          chart("Utilisation", "utilization", { units: SHARE, lanes, height: 62, full: 1 }),
          chart("Peak queue", "queue_max_bytes", { units: BYTES, lanes, height: 62, full: full ?? link.buffer_bytes }),
          ...(pfc ? pauses() : []),
          ...(trims ? [chart("Trims so far, chunks", "trims", { cumulative: true })] : []),
          ...drops.map(([title, value], i) => plot(title, value, { cumulative: true, axis: i === drops.length - 1 })),
        ]
      : [chart("Utilisation", "utilization", { units: SHARE, lanes, height: 124, axis: true })];
    this.plots.replaceChildren(...this.charts.map(({ element }) => element));
  }

  tick() {
    this.charts.forEach((chart) => chart.tick());
  }
}

// A fault may recur until long after the run's `end`.
function listFaults(faults, end) {
  const listed = faults.toSorted((a, b) => a.start - b.start).filter(({ start }, i) => i === 0 || start < end);
  const named = listed.slice(0, MOST_FAULTS);
  const at = showLike(largest(named.map((fault) => (fault.end < Infinity ? fault.end : fault.start))), TIME, 4);
  const until = (fault) => (fault.end < Infinity ? ` to ${at(fault.end)}` : "");
  const spans = named.map((fault) => `${faultWords(fault)} from ${at(fault.start)}${until(fault)}`);
  const more = listed.length > MOST_FAULTS ? `; and ${show(listed.length - MOST_FAULTS)} more` : "";
  return spans.length ? `Faults: ${spans.join("; ")}${more}` : "";
}
