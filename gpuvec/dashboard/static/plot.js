// What is drawn against simulated time.

import { html, key } from "./dom.js";
import { ALARM_SHADE, Canvas, GRID, QUIET, label, line, rectangle } from "./drawing.js";
import { COUNT, TIME, ceiling, largest, show, showLike, ticks } from "./units.js";

const AXIS_HEIGHT = 16;
const [PAD, GAP] = [6, 4];

// Of the frame that holds `time`, or -1 after the last.
export function frameIndex(frames, time) {
  if (!frames.length || time > frames.at(-1).end) return -1;
  return Math.min(Math.floor(time / (frames[0].end || 1)), frames.length - 1);
}

// It has the axis and the playhead, and dragging on it scrubs.
export class Plot {
  #window = "";

  // `paint` gets (context, x, height), where `x` places a time. `margin` paints to the left of that.
  constructor(clock, { height, paint, margin, name, left = 66, axis = false }) {
    Object.assign(this, { clock, left });
    const draw = (context, width) => {
      const x = (time) => left + clock.shareOf(time) * (width - left - 1);
      for (const tick of clock.end && left ? ticks(clock.from, clock.to, TIME, width / 80) : []) {
        const at = Math.round(x(tick.value)) + 0.5;
        line(context, at, 0, at, height, GRID);
        if (axis) label(context, tick.label, at, height + 9, QUIET, at > width - 24 ? "right" : "center");
      }
      margin?.(context, width, height);
      context.beginPath();
      context.rect(left, 0, width - left, height);
      context.clip();
      paint(context, x, height);
    };
    this.canvas = new Canvas(height + axis * AXIS_HEIGHT, draw, name);
    this.playhead = html("div", { class: "playhead", style: { bottom: `${axis * AXIS_HEIGHT}px` } });
    const scrub = (event) => event.buttons === 1 && clock.seek(this.timeAt(event.offsetX));
    const handlers = { onpointerdown: scrub, onpointermove: scrub };
    this.element = html("div", { class: "plot", ...handlers }, this.canvas.element, this.playhead);
  }

  timeAt(x) {
    const { from, to } = this.clock;
    return from + (Math.max(x - this.left, 0) / (this.canvas.width - this.left - 1)) * (to - from);
  }

  // While the window stands still, only the playhead moves.
  tick(changed = false) {
    const { clock, left } = this;
    const window = `${clock.from} ${clock.to} ${clock.end}`;
    if (changed || window !== this.#window) this.canvas.draw();
    this.#window = window;
    this.playhead.style.left = `calc(${left}px + ${clock.shareOf(clock.time)} * (100% - ${left + 1}px))`;
  }
}

// A small chart of `value(frame, index)` for each of `series`, with their readings at the playhead.
// A series is {frames, colour}, and perhaps a `name`. `full` is the top of the scale, if they fit under it.
// Jagged series would hide each other, so they can have `lanes` of their own. `shaded` lists spans of time.
export class Chart {
  constructor(clock, title, series, value, settings = {}) {
    const { units = COUNT, height = 52, axis = false, lanes = 1, full = 0, shaded = [], cumulative = false } = settings;
    const values = series.map(({ frames }, index) => {
      let total = 0;
      return frames.map((frame) => (cumulative ? (total += value(frame, index)) : value(frame, index)));
    });
    const highest = largest(values.map(largest));
    const top = full && highest <= full * 1.001 ? full : ceiling(highest, units);
    const lane = (height - 2 * PAD + GAP) / lanes;
    const y = (index) => (level) => PAD + (index % lanes) * lane + (1 - level / top) * (lane - GAP);
    const margin = (context, width) => {
      const { left } = this.plot;
      const marks = lanes > 1 ? [[`0–${show(top, units)}`, top / 2]] : [[show(top, units), top], ["0", 0]];
      for (let index = 0; index < lanes; index++) {
        for (const level of [0, top]) line(context, left, y(index)(level), width, y(index)(level), GRID);
        for (const [text, level] of marks) label(context, text, left - 6, y(index)(level), QUIET, "right");
      }
    };
    const paint = (context, x) => {
      for (const { start, end, colour = ALARM_SHADE } of shaded) {
        rectangle(context, x(start), 0, Math.max(x(Math.min(end, clock.end)) - x(start), 1), height, colour);
      }
      series.forEach((each, i) => drawSteps(context, each, values[i], x, y(i), lanes > 1));
    };
    Object.assign(this, { clock, series, values, units, cumulative });
    this.plot = new Plot(clock, { height, axis, margin, paint, name: `${title} over time` });
    this.readings = html("span", { class: "readings" });
    const head = html("div", { class: "chart-head" }, html("span", {}, title), this.readings);
    this.element = html("div", { class: "chart" }, head, this.plot.element);
  }

  tick() {
    this.plot.tick();
    const now = this.series.map(({ frames }, i) => {
      const index = frameIndex(frames, this.clock.time);
      return this.cumulative ? this.values[i].at(index) : this.values[i][index];
    });
    const inUnit = showLike(largest(now.map((value) => value ?? 0)), this.units);
    const readings = this.series.map(({ colour, name }, i) => key(colour, `${name ? `${name} ` : ""}${inUnit(now[i])}`));
    this.readings.replaceChildren(...readings);
  }
}

function drawSteps(context, { frames, colour }, values, x, y, solid) {
  if (!frames.length) return;
  const steps = new Path2D();
  frames.forEach((frame, i) => {
    steps.lineTo(x(frame.start), y(values[i]));
    steps.lineTo(x(frame.end), y(values[i]));
  });
  Object.assign(context, { strokeStyle: colour, fillStyle: colour, lineWidth: 1.2, lineJoin: "round" });
  if (!solid) context.stroke(steps);
  steps.lineTo(x(frames.at(-1).end), y(0));
  steps.lineTo(x(frames[0].start), y(0));
  context.globalAlpha = solid ? 0.85 : 0.1;
  context.fill(steps);
  context.globalAlpha = 1;
}
