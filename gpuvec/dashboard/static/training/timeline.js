// A training job's pipeline stages over time, with a row for each. docs/traces.md defines them.

import { html, key, pickable } from "../dom.js";
import { INK, QUIET, label, rectangle } from "../drawing.js";
import { Plot } from "../plot.js";
import { SHARE, TIME, largest, plural, show, showLike } from "../units.js";

// Each has a name and a colour: blue for work, grey for none, and warm for what delays it.
const KINDS = {
  forward: ["forward", "#8ec7ec"],
  backward: ["backward", "#1673b1"],
  computation: ["merged passes", "#529dcf"],
  update: ["update", "#16355c"],
  bubble: ["bubble", "#d9dde2"],
  stragglers: ["stragglers", "#8a7fb8"],
  tensor: ["tensor", "#f6c244"],
  context: ["context", "#cc79a7"],
  expert: ["expert", "#8c5a1e"],
  pipeline: ["pipeline", "#ef7d18"],
  data: ["data", "#b3122a"],
};
const COMPUTING = ["forward", "backward", "computation", "update"];
const EXPOSED = ["tensor", "context", "expert", "pipeline", "data"];
const [ROW, LEAST_ROW, TALLEST] = [24, 3, 320];

export class StageTimeline {
  constructor(clock, { trace, colour, label: router }) {
    this.jobs = [...Map.groupBy(trace.stages, (span) => span.workload).values()].map((spans) => new Job(clock, spans, trace));
    const title = html("h2", {}, "Pipeline stages ", key(colour, router));
    this.element = html("section", { class: "card stages" }, title, this.jobs.map(({ element }) => element));
  }

  tick() {
    this.jobs.forEach(({ plot }) => plot.tick());
  }
}

class Job {
  constructor(clock, spans, { metrics, thinned }) {
    const timed = spans.map((span) => ({ ...span, start: span.start_us / 1e6, end: span.end_us / 1e6 }));
    const [stages, { job }] = [[...Map.groupBy(timed, (span) => span.stage).values()], spans[0]];
    const row = Math.max(Math.min(ROW, Math.floor(TALLEST / stages.length)), LEAST_ROW);
    Object.assign(this, { clock, stages, row, lastNumber: largest(spans.map((span) => span.micro_batch)) });
    const settings = { height: row * stages.length, axis: true, name: `The pipeline stages of ${job} over time` };
    this.plot = new Plot(clock, { ...settings, margin: (context) => this.#name(context), paint: (context, x) => this.#paint(context, x) });
    pickable(this.plot.element, (event) => this.#spanAt(event), null, describe);
    const notes = `${plural(stages.length, "stage")}, one GPU of each; point at a pass for its micro-batch${thinned.stages ? "; passes are merged, with what they lost after them" : ""}`;
    const budget = stepBudget(job, metrics, new Set(spans.map(({ kind }) => kind)));
    this.element = html("div", { class: "job" }, html("h3", {}, job, html("small", {}, notes)), this.plot.element, budget);
  }

  #spanAt({ offsetX, offsetY }) {
    const [stage, time] = [this.stages[Math.floor(offsetY / this.row)], this.plot.timeAt(offsetX)];
    return offsetX >= this.plot.left ? stage?.find(({ start, end }) => start <= time && time < end) : null;
  }

  #name(context) {
    const every = Math.ceil(13 / this.row);
    for (let stage = 0; stage < this.stages.length; stage += every) {
      label(context, `stage ${stage}`, this.plot.left - 6, Math.max((stage + 0.5) * this.row, 6), QUIET, "right");
    }
  }

  // Spans can be far narrower than a pixel. Their colours are added up by the share that each covers, so none is over- or understated.
  #paint(context, x) {
    const { from, to } = this.clock;
    const height = this.row - (this.row > 6 ? 2 : 0);
    const widest = context.measureText(this.lastNumber).width;
    this.stages.forEach((spans, stage) => {
      const [visible, top] = [spans.filter(({ start, end }) => end > from && start < to), stage * this.row];
      if (!visible.length) return;
      const [left, right] = [Math.max(visible[0].start, from), Math.min(visible.at(-1).end, to)].map(x);
      context.clearRect(left, top, right - left, height);
      context.globalCompositeOperation = "lighter";
      for (const { kind, start, end } of visible) rectangle(context, x(start), top, x(end) - x(start), height, KINDS[kind][1]);
      context.globalCompositeOperation = "source-over";
      for (const { kind, micro_batch: number, start, end } of height >= 12 ? visible : []) {
        const fits = number !== null && x(end) - x(start) >= widest + 2;
        if (fits) label(context, number, (x(start) + x(end)) / 2, top + height / 2 + 0.5, kind === "forward" ? INK : "white");
      }
    });
  }
}

// The row's own figures for a step, with the colours of their parts.
function stepBudget(job, metrics, present) {
  const seconds = (name) => metrics[`job_${job}_${name}_us`] / 1e6;
  const [step, at] = [seconds("step"), showLike(seconds("step"))];
  const keys = (kinds, text) => kinds.filter((kind) => present.has(kind)).map((kind) => key(KINDS[kind][1], text(kind)));
  const part = (title, name, parts) => {
    const figures = html("span", {}, `${title} `, html("b", {}, at(seconds(name))), ` (${show(seconds(name) / step, SHARE)})`);
    return html("li", {}, figures, html("span", { class: "legend" }, parts));
  };
  const named = (kind) => KINDS[kind][0];
  const parts = [
    part("Computation", "compute", keys(COMPUTING, named)),
    part("Bubble", "bubble", keys(["bubble"], () => "idle even with free communication")),
    present.has("stragglers") ? part("Stragglers", "stragglers", keys(["stragglers"], () => "slow GPUs, and waiting for them")) : null,
    part("Exposed communication", "exposed", keys(EXPOSED, (kind) => `${kind} ${at(seconds(`exposed_${kind}`))}`)),
  ];
  return html("div", { class: "budget" }, html("p", {}, "A step takes ", html("b", {}, at(step)), ". As the mean over the stages:"), html("ul", {}, parts));
}

function describe({ stage, host, kind, micro_batch: number, start, end }) {
  const what = EXPOSED.includes(kind) ? `exposed ${kind} communication` : `${KINDS[kind][0]}${number === null ? "" : `, micro-batch ${number}`}`;
  return `stage ${stage} (host${host}): ${what}\nfrom ${show(start, TIME, 4)}\nfor ${show(end - start, TIME)}`;
}
