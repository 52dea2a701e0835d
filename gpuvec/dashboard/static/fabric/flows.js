// All the flows that used the chosen link in one router's run, largest first.

import { html, key, plainButton, row } from "../dom.js";
import { OF_RUN, state } from "../state.js";
import { BYTES, moments, plural, show, sum } from "../units.js";

const [FEW, GROWTH] = [100, 10];

state.declare({ flows: OF_RUN });

const flowsById = new WeakMap();

export class Flows {
  #rows = [];

  constructor(clock, { colour, label, trace }, link, workloads) {
    this.clock = clock;
    if (!flowsById.has(trace)) flowsById.set(trace, new Map(trace.flows.map((flow) => [flow.flow, flow])));
    const { count, flows: ids } = trace.link_flows.find((each) => each.link === link) ?? { count: 0, flows: [] };
    const flows = ids.map((id) => flowsById.get(trace).get(id)).sort((a, b) => b.bytes - a.bytes || a.start_us - b.start_us);
    // Unnamed workloads of one type are told apart as `--set` does it.
    const nameOf = (index) => (workloads.filter((name) => name === workloads[index]).length > 1 ? `${workloads[index]} (workloads.${index})` : workloads[index]);
    const shortest = flows.reduce((least, flow) => Math.min(least, (flow.end_us ?? Infinity) - flow.start_us || Infinity), Infinity);
    const at = moments(clock.end, shortest / 1e6);
    const wanted = state.whole("flows", 1) ?? FEW;
    this.#rows = flows.slice(0, wanted).map((flow) => {
      const [start, end] = [flow.start_us / 1e6, (flow.end_us ?? Infinity) / 1e6];
      const task = flow.task && !["flow", "collective"].includes(flow.task) ? `, ${flow.task}` : "";
      const name = Object.assign(plainButton(`flow ${flow.flow}`, () => clock.seek(start * (1 + 1e-8))), { title: "Go to its start" });
      const element = row("td", name, nameOf(flow.workload) + task, `${flow.src} → ${flow.dst}`, show(flow.bytes, BYTES), at(start), end < Infinity ? at(end) : "unfinished");
      return { element, start, end };
    });
    const whole = count === flows.length;
    const total = whole ? plural(count, "flow") : count === null ? `at least ${plural(flows.length, "flow")}` : `${plural(count, "flow")}, of which the trace keeps ${show(flows.length)}`;
    const shares = [...Map.groupBy(flows, (flow) => flow.workload)].map(([index, own]) => `${nameOf(index)}: ${show(own.length)} (${show(sum(own.map(({ bytes }) => bytes)), BYTES)})`);
    const table = html("table", { class: "flows" }, row("th", "Flow", "workload", "hosts", "size", "start", "end"), this.#rows.map(({ element }) => element));
    const more = plainButton(`list ${flows.length > GROWTH * wanted ? show(GROWTH * wanted) : "all"}`, () => state.set({ flows: GROWTH * wanted }));
    this.element = html(
      "div",
      {},
      html("h3", {}, key(colour, label), html("small", {}, [total, ...shares].join(" · "))),
      flows.length ? html("div", { class: "scroll tall" }, table) : null,
      flows.length > wanted ? html("div", { class: "tools quiet" }, `The ${show(wanted)} largest`, more) : null,
    );
  }

  tick() {
    const { time } = this.clock;
    this.#rows.forEach(({ element, start, end }) => element.classList.toggle("now", start <= time && time < end));
  }
}
