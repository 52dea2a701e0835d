// What every picture is drawn with: its colours, its canvas and its marks.

import { html } from "./dom.js";

// The ramps only ever darken, and the series are Okabe and Ito's, so none depends on telling red from green.
export const INK = "#1c2733";
export const QUIET = "#5a6877";
export const GRID = "#e6eaee";
export const ALARM = "#c1121f";
export const ALARM_SHADE = "#fbe4e4";
export const SERIES = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

const STEPS = 64;

// A router keeps its colour, whichever others are on show.
export function colourOf(scenario, label) {
  return SERIES[Math.max(scenario.routers.indexOf(label), 0) % SERIES.length];
}

function ramp(stops) {
  const colours = Array.from({ length: STEPS + 1 }, (_, step) => {
    const place = (step / STEPS) * (stops.length - 1);
    const low = Math.min(Math.floor(place), stops.length - 2);
    const mixed = stops[low].map((from, i) => Math.round(from + (stops[low + 1][i] - from) * (place - low)));
    return `rgb(${mixed.join(",")})`;
  });
  return (share) => colours[Math.round(Math.min(Math.max(share, 0), 1) * STEPS)];
}

export const heat = ramp([[168, 184, 206], [246, 196, 92], [238, 124, 52], [178, 48, 92], [62, 14, 98]]);
export const depth = ramp([[176, 222, 204], [88, 184, 196], [34, 126, 184], [36, 66, 150], [12, 22, 76]]);

export function rampKey(colour, low, high) {
  const stops = [0, 0.25, 0.5, 0.75, 1].map(colour).join(",");
  const bar = html("span", { class: "ramp", style: { background: `linear-gradient(to right,${stops})` } });
  return html("span", {}, low, bar, high);
}

// It is as wide as its place, and sharp at any pixel density.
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

export function rectangle(context, left, top, width, height, colour) {
  context.fillStyle = colour;
  context.fillRect(left, top, width, height);
}

// How many things that are `pitch` pixels apart it takes to span `room`, as a power of two.
export const strideFor = (room, pitch) => 2 ** Math.max(Math.ceil(Math.log2(room / pitch)), 0);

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
