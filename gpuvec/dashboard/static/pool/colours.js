// What the colour of a job's block can say.

import { html, key } from "../dom.js";
import { INK, SERIES, depth, rampKey } from "../drawing.js";
import { TIME, ceiling, largest, show, sum } from "../units.js";

export const COLOURINGS = [["wait", "Job's wait"], ["size", "Job's size"], ["user", "Job's user"], ["type", "GPU type"], ["use", "Host's use"]];
export const WARM_UP = "rgb(230 159 0 / 16%)";
export const OF_TYPES = ["#5b3f94", "#a67c00", "#2f6f73", "#9c2f5a", "#4f5d75", "#6b8e23"]; // unlike those of users
const OTHERS = "#9aa5b1";

export const typeOf = (host) => host.type ?? "no type";

// The names with the most weight get a colour each, and any others share one. `weights` are [name, weight].
export function categories(weights, palette = SERIES) {
  const totals = new Map();
  for (const [name, weight] of weights) totals.set(name, (totals.get(name) ?? 0) + weight);
  const names = [...totals.keys()].sort((a, b) => totals.get(b) - totals.get(a));
  const colour = (name) => palette[names.indexOf(name)] ?? OTHERS;
  const rest = names.length - palette.length;
  const keys = (text = String) => {
    const first = names.slice(0, palette.length).map((name) => key(colour(name), text(name)));
    return html("span", { class: "legend" }, first, rest > 0 ? key(OTHERS, `${rest} more`) : null);
  };
  return { names, totals, colour, keys };
}

// The `legend` of one of COLOURINGS and, unless it is of hosts, a block's `colours`: its own, and its label's.
export function colouring(mode, { jobs, blocks, hosts, types }) {
  const ramp = (share, ...ends) => ({
    colours: ({ job }) => [depth(share(job)), share(job) > 0.4 ? "white" : INK],
    legend: rampKey(depth, ...ends),
  });
  const named = ({ colour, keys }, nameOf) => ({
    colours: (block) => [colour(nameOf(block)), "white"],
    legend: keys(),
  });
  if (mode === "wait") {
    // A scale that ended at the longest wait would make microseconds look like trouble.
    const typical = sum(jobs.map((job) => job.jct_s ?? 0)) / (jobs.length || 1);
    const top = ceiling(Math.max(largest(jobs.map((job) => job.wait_s ?? 0)), typical / 10), TIME);
    return ramp((job) => job.wait_s / top, "0", show(top, TIME));
  }
  if (mode === "size") {
    const top = Math.max(largest(jobs.map((job) => (job.start_s === null ? 0 : job.gpus))), 2);
    return ramp((job) => Math.log(job.gpus) / Math.log(top), "1", `${show(top)} GPUs, log scale`);
  }
  if (mode === "user") {
    const userOf = ({ job }) => job.user || "no user";
    return named(categories(blocks.map((block) => [userOf(block), block.gpus * (block.end - block.start)])), userOf);
  }
  if (mode === "type") return named(types, ({ run }) => typeOf(hosts[run.host]));
  return { colours: null, legend: rampKey(depth, "0", "100% of its GPUs") };
}
