// The ramps only ever darken, and the series are Okabe and Ito's, so none depends on telling red from green.

import { html } from "./dom.js";

export const INK = "#1c2733";
export const QUIET = "#5a6877";
export const GRID = "#e6eaee";
export const ALARM = "#c1121f";
export const ALARM_SHADE = "#fbe4e4";
export const SERIES = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

const STEPS = 64;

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
