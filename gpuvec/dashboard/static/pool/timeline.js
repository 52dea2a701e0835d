// Jobs on hosts over time, with a row for each GPU.

import { pickable } from "../dom.js";
import { ALARM, INK, QUIET, cross, depth, label, line, rectangle, symbolKey } from "../drawing.js";
import { Plot } from "../plot.js";
import { WARM_UP, typeOf } from "./colours.js";

export class Timeline extends Plot {
  // With no `colours` for the blocks, it shows each host's use from the frames.
  picture = { variant: null, blocks: [], colours: null, chosen: null };

  constructor({ hosts, types, warmup, clock }, choose, describe) {
    let total = 0;
    const firsts = hosts.map((host) => (total += host.gpus) - host.gpus);
    const height = Math.min(Math.max(total * 26, 120), total > 32 ? 512 : 380);
    const margin = (context, width) => this.#drawHosts(context, width);
    const paint = (context, x) => this.#paint(context, x);
    super(clock, { height, margin, paint, axis: true, name: "Jobs on hosts over time" });
    Object.assign(this, { hosts, types, warmup, firsts, total, rowHeight: height / Math.max(total, 1) });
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
      if (this.types) rectangle(context, this.left - 4, top, 3, height, this.types.colour(typeOf(host)));
      if (top + height / 2 < clear) return;
      label(context, host.id, this.left - 6, top + height / 2, QUIET, "right");
      clear = top + height / 2 + 13;
    });
  }

  #paint(context, x) {
    const { variant, blocks, colours, chosen } = this.picture;
    const { from, to } = this.clock;
    const visible = blocks.filter(({ start, end }) => end >= from && start <= to);
    const box = ({ start, end, gpu, gpus }) => {
      const [left, width, height] = [x(start), x(end) - x(start), gpus * this.rowHeight];
      return [left, gpu * this.rowHeight, Math.max(width - (width > 3), 0.7), height - (height > 3)];
    };
    if (colours) visible.forEach((block) => drawJob(context, block.job, colours(block), ...box(block)));
    else this.#drawUse(context, x, variant?.frames ?? []);
    for (const { host, start_s: start, end_s: end } of variant?.trace?.outages ?? []) {
      const [left, right, [top, height]] = [x(Math.max(start, from)), x(Math.min(end ?? to, to)), this.#band(host)];
      if (right >= left) hatch(context, left, top, Math.max(right - left, 1), height);
    }
    if (this.warmup > from) this.#drawWarmUp(context, x(Math.min(this.warmup, to)));
    for (const block of visible) {
      const [left, top, width, height] = box(block);
      Object.assign(context, { strokeStyle: "#f08c00", lineWidth: 2.5 });
      if (block.job === chosen) context.strokeRect(left, top, width, height);
      if (block.run.outcome === "killed") cross(context, left + width, top + height / 2, ALARM, 3);
      if (block.run.outcome === "preempted") wedge(context, left + width, top + height / 2);
    }
  }

  #drawWarmUp(context, right) {
    const height = this.total * this.rowHeight;
    rectangle(context, this.left, 0, right - this.left, height, WARM_UP);
    context.setLineDash([4, 3]);
    line(context, right, 0, right, height, "#a86f00", 1.5);
    context.setLineDash([]);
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

function drawJob(context, job, [colour, ink], left, top, width, height) {
  rectangle(context, left, top, width, height, colour);
  if (height >= 11 && width >= 7 * String(job.job).length + 6) {
    label(context, job.job, left + 3, top + height / 2 + 0.5, ink, "left");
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

function wedge(context, x, y) {
  const path = new Path2D(`M${x - 4} ${y - 4}h8l-4 8z`);
  Object.assign(context, { strokeStyle: "white", lineWidth: 2.5, fillStyle: INK });
  context.stroke(path);
  context.fill(path);
}

// For the marks that the trace has.
export function timelineKeys(trace) {
  const has = (outcome) => trace?.runs.some((run) => run.outcome === outcome);
  return [
    trace?.outages.length && symbolKey((context) => hatch(context, 4, 1, 22, 12), "host down"),
    has("killed") && symbolKey((context) => cross(context, 18, 7, ALARM, 3), "job killed"),
    has("preempted") && symbolKey((context) => wedge(context, 18, 7), "job preempted"),
  ].filter(Boolean);
}
