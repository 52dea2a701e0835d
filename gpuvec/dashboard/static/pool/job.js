// One job: its life in words, its waits and runs on the time axis, and what it waited for.

import { html, key } from "../dom.js";
import { QUIET, label, rectangle } from "../drawing.js";
import { Plot } from "../plot.js";
import { TIME, plural, showLike } from "../units.js";
import { breakdown, total } from "./causes.js";

const [WAITING, RUNNING, HEIGHT] = ["#f08c00", "#244296", 16];

export const waitsOf = (job) => Object.entries(job.waited_for);
export const isCounted = (job, warmup) => job.submit_s >= warmup && !job.carried;

export class JobLife {
  #spans = [];

  constructor(clock, warmup) {
    const margin = (context) => label(context, "this job", this.plot.left - 6, HEIGHT / 2, QUIET, "right");
    const paint = (context, x) => {
      for (const { start, end, colour } of this.#spans) rectangle(context, x(start), 2, Math.max(x(end) - x(start), 2), HEIGHT - 4, colour);
    };
    this.warmup = warmup;
    this.plot = new Plot(clock, { height: HEIGHT, margin, paint, name: "The job's waits and runs over time" });
    this.text = html("p", { id: "job" });
    this.wait = html("div", { id: "wait" });
    this.element = html("div", { class: "life" }, this.plot.element, this.text, this.wait);
  }

  show(job, variant) {
    this.#spans = job ? spansOf(job, variant) : [];
    this.plot.element.hidden = this.wait.hidden = !job || job.status === "rejected";
    this.plot.tick(true);
    this.text.classList.toggle("quiet", !job);
    this.text.textContent = job ? describe(job).replaceAll("\n", " · ") : "Click a job for its life, or drag to move in time.";
    if (!job) return;
    const [waits, counted] = [waitsOf(job), isCounted(job, this.warmup)];
    const [seconds, at] = [total(waits), showLike(total(waits))];
    const waited = isWaiting(job, variant) ? `Had waited ${at(seconds)} when the run ended.` : seconds ? `Waited ${at(seconds)}.` : "Did not wait.";
    const remarks = [
      job.overtaken ? `Meanwhile, later jobs went first ${plural(job.overtaken, "time")}.` : null,
      counted ? null : `Results leave it out, as it ${job.carried ? "was there when the log began" : "came in the warm-up"}.`,
    ];
    const words = html("p", {}, html("b", {}, waited), " ", remarks.filter(Boolean).join(" "));
    const head = html("div", { class: "tools" }, words, html("span", { class: "legend" }, key(WAITING, "waiting"), key(RUNNING, "running")));
    this.wait.replaceChildren(head, seconds ? breakdown(waits, at) : "");
  }

  tick() {
    this.plot.tick();
  }
}

// Whether it was when the run ended.
export function isWaiting(job, { trace }) {
  return job.status === "unfinished" && job.end_s === null && !trace.runs.some((run) => run.job === job.job && run.outcome === "running");
}

// Its runs, and then the waits between them, which are drawn over those so that a short one shows.
function spansOf(job, variant) {
  const [last, runs, waits] = [variant.frames.at(-1).end, [], []];
  let since = job.submit_s;
  for (const run of variant.trace.runs.filter((each) => each.job === job.job)) {
    if (run.start_s > since) waits.push({ start: since, end: run.start_s, colour: WAITING });
    runs.push({ start: run.start_s, end: (since = run.end_s ?? last), colour: RUNNING });
  }
  if (isWaiting(job, variant)) waits.push({ start: since, end: last, colour: WAITING });
  return [...runs, ...waits];
}

export function describe(job) {
  const at = showLike(job.end_s ?? job.start_s ?? job.submit_s, TIME, 4);
  const again = job.restarts || job.preemptions;
  return [
    `job ${job.job}${job.id ? ` (${job.id})` : ""}: ${plural(job.gpus, "GPU")}, ${job.status.replace("_", " ")}`,
    job.user ? `user ${job.user}` : null,
    job.accepts ? `accepts ${job.accepts.map((type) => type || "no type").join(", ") || "none of the pool's types"}` : null,
    job.gpu_type ? `ran on ${job.gpu_type}` : null,
    `submitted at ${at(job.submit_s)}`,
    job.start_s === null ? "never started" : `${again ? "last started" : "started"} at ${at(job.start_s)}`,
    job.end_s === null ? null : `ended at ${at(job.end_s)}`,
    job.restarts ? plural(job.restarts, "restart") : null,
    job.preemptions ? plural(job.preemptions, "preemption") : null,
  ].filter(Boolean).join("\n");
}
