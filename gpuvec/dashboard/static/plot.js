// Anything drawn against simulated time: it has the axis and the playhead, and dragging scrubs.

import { Canvas, label, line } from "./canvas.js";
import { GRID, QUIET } from "./colours.js";
import { html } from "./dom.js";
import { TIME, ticks } from "./units.js";

const AXIS_HEIGHT = 16;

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
