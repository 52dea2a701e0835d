// A canvas that is as wide as its place, and sharp at any pixel density.

import { html } from "./dom.js";

export class Canvas {
  // `paint` gets (context, width, height), in CSS pixels.
  constructor(height, paint, label) {
    const about = label ? { role: "img", "aria-label": label } : { "aria-hidden": true };
    this.element = html("canvas", { ...about, style: { height: `${height}px` } });
    Object.assign(this, { height, paint, width: 0 });
    new ResizeObserver(([entry]) => {
      this.width = entry.contentRect.width;
      this.draw();
    }).observe(this.element);
  }

  // Draws it again, with a new `picture` for `paint` to read.
  show(picture) {
    this.picture = picture;
    this.draw();
  }

  draw() {
    if (!this.width) return;
    this.element.width = Math.round(this.width * devicePixelRatio);
    this.element.height = Math.round(this.height * devicePixelRatio);
    const context = this.element.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${getComputedStyle(document.body).fontFamily}`;
    context.textBaseline = "middle";
    this.paint(context, this.width, this.height);
  }
}

export function label(context, text, x, y, colour, align = "center") {
  Object.assign(context, { fillStyle: colour, textAlign: align });
  context.fillText(text, x, y);
}

export function line(context, x1, y1, x2, y2, colour, width = 1) {
  Object.assign(context, { strokeStyle: colour, lineWidth: width });
  context.beginPath();
  context.moveTo(x1, y1);
  context.lineTo(x2, y2);
  context.stroke();
}

export function cross(context, x, y, colour, size = 4) {
  for (const [ink, width, reach] of [["white", 4.5, size + 1], [colour, 2, size]]) {
    line(context, x - reach, y - reach, x + reach, y + reach, ink, width);
    line(context, x - reach, y + reach, x + reach, y - reach, ink, width);
  }
}

// A legend's entry, whose symbol is drawn as it is in the picture.
export function symbolKey(paint, text) {
  return html("span", {}, new Canvas(14, paint).element, text);
}
