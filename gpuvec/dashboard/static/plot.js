// What is drawn against simulated time.

import { Canvas, label, line } from "./canvas.js";
import { ALARM_SHADE, GRID, QUIET } from "./colours.js";
import { html, key } from "./dom.js";
import { COUNT, TIME, ceiling, largest, show, ticks } from "./units.js";
import { frameIndex } from "./variants.js";

const AXIS_HEIGHT = 16;
const [PAD, GAP] = [6, 4];

// It has the axis and the playhead, and dragging on it scrubs.
export class Plot {
  #window = "";

  // `paint` gets (context, x, height), where `x` places a time. `margin` paints to the left of that.
  constructor(clock, { height, paint, margin, name, left = 66, axis = false }) {
    Object.assign(this, { clock, left });
    const draw = (context, width) => {
      const x = (time) => this.x(time);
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
      this.#placePlayhead();
    };
    this.canvas = new Canvas(height + axis * AXIS_HEIGHT, draw, name);
    this.playhead = html("div", { class: "playhead", style: { bottom: `${axis * AXIS_HEIGHT}px` } });
    const scrub = (event) => event.buttons === 1 && clock.seek(this.timeAt(event.offsetX));
    const handlers = { onpointerdown: scrub, onpointermove: scrub };
    this.element = html("div", { class: "plot", ...handlers }, this.canvas.element, this.playhead);
  }

  x(time) {
    const { from, to } = this.clock;
    return this.left + ((time - from) / (to - from)) * (this.canvas.width - this.left - 1);
  }

  timeAt(x) {
    const { from, to } = this.clock;
    return from + (Math.max(x - this.left, 0) / (this.canvas.width - this.left - 1)) * (to - from);
  }

  // While the window stands still, only the playhead moves.
  tick(changed = false) {
    const window = `${this.clock.from} ${this.clock.to} ${this.clock.end}`;
    if (changed || window !== this.#window) this.canvas.draw();
    this.#window = window;
    this.#placePlayhead();
  }

  #placePlayhead() {
    this.playhead.style.left = `${this.x(this.clock.time)}px`;
  }
}

// A small chart of some series of frames, with their values at the playhead.
export class Chart {
  series = [];
  top = 1;
  shaded = []; // spans of time, each {start, end}

  // Jagged series would hide each other, so they can have `lanes` of their own, on one scale.
  constructor(clock, title, { units = COUNT, height = 52, axis = false, lanes = 1 } = {}) {
    Object.assign(this, { clock, units });
    const lane = (height - 2 * PAD + GAP) / lanes;
    const y = (index) => (value) => PAD + (index % lanes) * lane + (1 - value / this.top) * (lane - GAP);
    const margin = (context, width) => {
      const { left } = this.plot;
      for (let index = 0; index < lanes; index++) {
        for (const value of [0, this.top]) line(context, left, y(index)(value), width, y(index)(value), GRID);
        const top = show(this.top, units);
        const marks = lanes > 1 ? [[`0–${top}`, 0.5]] : [[top, 1], ["0", 0]];
        for (const [text, share] of marks) label(context, text, left - 6, y(index)(share * this.top), QUIET, "right");
      }
    };
    const paint = (context, x) => {
      context.fillStyle = ALARM_SHADE;
      for (const { start, end } of this.shaded) {
        context.fillRect(x(start), 0, Math.max(x(Math.min(end, clock.end)) - x(start), 1), height);
      }
      this.series.forEach((series, i) => drawSteps(context, series, x, y(i), lanes > 1));
    };
    this.plot = new Plot(clock, { height, axis, margin, paint, name: `${title} over time` });
    this.readings = html("span", { class: "readings" });
    const head = html("div", { class: "chart-head" }, html("span", {}, title), this.readings);
    this.element = html("div", { class: "chart" }, head, this.plot.element);
  }

  // Each of `series` is {frames, values, colour, name}. `top` is the scale's, if they fit under it.
  show(series, top = 0) {
    const highest = largest(series.map(({ values }) => largest(values)));
    this.series = series;
    this.top = top && highest <= top * 1.001 ? top : ceiling(highest, this.units);
    this.tick(true);
  }

  tick(changed = false) {
    this.plot.tick(changed);
    const readings = this.series.map(({ frames, values, colour, name, lasts }) => {
      const index = frameIndex(frames, this.clock.time);
      const value = index < 0 && lasts ? values.at(-1) : values[index];
      return key(colour, `${name ? `${name} ` : ""}${show(value, this.units)}`);
    });
    this.readings.replaceChildren(...readings);
  }
}

function drawSteps(context, { frames, values, colour }, x, y, solid) {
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
