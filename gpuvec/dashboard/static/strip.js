// A small chart of some series of frames, with their values at the playhead.

import { label, line } from "./canvas.js";
import { ALARM_SHADE, GRID, QUIET } from "./colours.js";
import { html, key } from "./dom.js";
import { Plot } from "./plot.js";
import { frameIndex } from "./tapes.js";
import { COUNT, ceiling, largest, show } from "./units.js";

const [PAD, GAP] = [6, 4];

export class Strip {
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
    const head = html("div", { class: "strip-head" }, html("span", {}, title), this.readings);
    this.element = html("div", { class: "strip" }, head, this.plot.element);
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
