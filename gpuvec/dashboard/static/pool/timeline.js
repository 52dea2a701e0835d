// Jobs on hosts over time, with a row for each GPU.

import { pickable } from "../dom.js";
import { ALARM, INK, QUIET, cross, depth, label, line, rectangle, symbolKey } from "../drawing.js";
import { Plot } from "../plot.js";

export class Timeline extends Plot {
  // With no `share`, which colours a job, it shows each host's use from the frames.
  picture = { variant: null, blocks: [], share: null, chosen: null };

  constructor(hosts, clock, choose, describe) {
    let total = 0;
    const firsts = hosts.map((host) => (total += host.gpus) - host.gpus);
    const height = Math.min(Math.max(total * 26, 120), total > 32 ? 512 : 380);
    const margin = (context, width) => this.#drawHosts(context, width);
    const paint = (context, x) => this.#paint(context, x);
    super(clock, { height, margin, paint, axis: true, name: "Jobs on hosts over time" });
    Object.assign(this, { hosts, firsts, total, rowHeight: height / Math.max(total, 1) });
    this.element.id = "timeline";
    pickable(this.element, (event) => this.#blockAt(event)?.job, choose, describe);
  }

  show(picture) {
    Object.assign(this.picture, picture);
    this.tick(true);
  }

  #blockAt({ offsetX, offsetY }) {
    const [row, from, to] = [offsetY / this.rowHeight, this.timeAt(offsetX - 1), this.timeAt(offsetX + 1)];
    const hit = ({ gpu, gpus, start, end }) => gpu <= row && row < gpu + gpus && start <= to && from <= end;
    return offsetX >= this.left ? this.picture.blocks.find(hit) : null;
  }

  #band(host) {
    return [this.firsts[host] * this.rowHeight, this.hosts[host].gpus * this.rowHeight];
  }

  #drawHosts(context, width) {
    let clear = 5;
    this.hosts.forEach((host, number) => {
      const [top, height] = this.#band(number);
      if (number % 2 === 0) rectangle(context, 0, top, width, height, "rgb(28 39 51 / 5%)");
      if (top + height / 2 < clear) return;
      label(context, host.id, this.left - 6, top + height / 2, QUIET, "right");
      clear = top + height / 2 + 13;
    });
  }

  #paint(context, x) {
    const { variant, blocks, share, chosen } = this.picture;
    const { from, to } = this.clock;
    const visible = blocks.filter(({ start, end }) => end >= from && start <= to);
    const box = ({ start, end, gpu, gpus }) => {
      const [left, width, height] = [x(start), x(end) - x(start), gpus * this.rowHeight];
      return [left, gpu * this.rowHeight, Math.max(width - (width > 3), 0.7), height - (height > 3)];
    };
    if (share) visible.forEach((block) => drawJob(context, block.job, share(block.job), ...box(block)));
    else this.#drawUse(context, x, variant?.frames ?? []);
    for (const { host, start_s: start, end_s: end } of variant?.trace?.outages ?? []) {
      const [left, right, [top, height]] = [x(Math.max(start, from)), x(Math.min(end ?? to, to)), this.#band(host)];
      if (right >= left) hatch(context, left, top, Math.max(right - left, 1), height);
    }
    for (const block of visible) {
      const [left, top, width, height] = box(block);
      Object.assign(context, { strokeStyle: "#f08c00", lineWidth: 2.5 });
      if (block.job === chosen) context.strokeRect(left, top, width, height);
      if (block.run.outcome === "killed") cross(context, left + width, top + height / 2, ALARM, 3);
    }
  }

  #drawUse(context, x, frames) {
    for (const frame of frames) {
      const left = Math.floor(x(frame.start));
      frame.gpus_in_use.forEach((used, host) => {
        const [top, height] = this.#band(host);
        context.fillStyle = depth(used / this.hosts[host].gpus);
        if (used) context.fillRect(left, top, Math.ceil(x(frame.end)) - left, height - (height > 3));
      });
    }
  }
}

function drawJob(context, job, share, left, top, width, height) {
  rectangle(context, left, top, width, height, depth(share));
  if (height >= 11 && width >= 7 * String(job.job).length + 6) {
    label(context, job.job, left + 3, top + height / 2 + 0.5, share > 0.4 ? "white" : INK, "left");
  }
}

function hatch(context, left, top, width, height) {
  context.save();
  context.beginPath();
  context.rect(left, top, width, height);
  context.clip();
  context.fillStyle = "#fbe3e1";
  context.fill();
  for (let x = left - height; x < left + width; x += 6) line(context, x, top + height, x + height, top, "#d9827c");
  context.restore();
}

export function timelineKeys() {
  return [
    symbolKey((context) => hatch(context, 4, 1, 22, 12), "host down"),
    symbolKey((context) => cross(context, 18, 7, ALARM, 3), "job killed"),
  ];
}

// Jobs' runs as rectangles. The model does not number a host's GPUs, so each run takes the first free ones.
// Each block is {run, job, start, end, gpu, gpus}, with `gpu` counted over the whole pool.
export function blocksOf(trace, { hosts, firsts }) {
  const jobs = new Map(trace.jobs.map((job) => [job.job, job]));
  const freeAt = hosts.map((host) => new Float64Array(host.gpus));
  const blocks = [];
  const shares = hosts.map(() => []); // those under way: {slot, gpus, end}
  for (const run of trace.runs) {
    const [start, end] = [run.start_s, run.end_s ?? trace.frames.at(-1).end];
    if (run.gpus < 1) {
      const others = (shares[run.host] = shares[run.host].filter((share) => share.end > start));
      const taken = (slot) => others.reduce((sum, share) => sum + (share.slot === slot) * share.gpus, 0);
      const joined = others.find(({ slot }) => taken(slot) + run.gpus < 1 + 1e-9);
      const slot = joined?.slot ?? slotsFor(freeAt[run.host], 1, start)[0] ?? 0;
      const gpu = firsts[run.host] + slot + Math.min(taken(slot), 1 - run.gpus);
      blocks.push({ run, job: jobs.get(run.job), start, end, gpu, gpus: run.gpus });
      freeAt[run.host][slot] = Math.max(freeAt[run.host][slot], end);
      others.push({ slot, gpus: run.gpus, end });
      continue;
    }
    let block = null;
    for (const slot of slotsFor(freeAt[run.host], run.gpus, start)) {
      const gpu = firsts[run.host] + slot;
      freeAt[run.host][slot] = end;
      if (block && block.gpu + block.gpus === gpu) block.gpus++;
      else blocks.push((block = { run, job: jobs.get(run.job), start, end, gpu, gpus: 1 }));
    }
  }
  return blocks;
}

// Neighbours, if there are that many, so that the run is one block.
function slotsFor(freeAt, count, time) {
  const free = [...freeAt.keys()].filter((slot) => freeAt[slot] <= time);
  const first = Math.max(free.findIndex((slot, i) => free[i + count - 1] === slot + count - 1), 0);
  return free.slice(first, first + count);
}
