// What the page has of each variant's run: its frames so far, and in the end its trace.

import { SERIES } from "./colours.js";

// A router keeps its colour, whichever others are on show.
export function colourOf(scenario, label) {
  return SERIES[Math.max(scenario.routers.indexOf(label), 0) % SERIES.length];
}

export function blankVariant(scenario, label, faults) {
  return { label, colour: colourOf(scenario, label), faults, frames: [], trace: null };
}

export function timed(frame) {
  const [start, end] = "end_s" in frame ? [frame.start_s, frame.end_s] : [frame.start_us / 1e6, frame.end_us / 1e6];
  return Object.assign(frame, { start, end });
}

// Of the frame that holds `time`, or -1 after the last.
export function frameIndex(frames, time) {
  if (!frames.length || time > frames.at(-1).end) return -1;
  return Math.min(Math.floor(time / (frames[0].end || 1)), frames.length - 1);
}

// For a `Chart`.
export function levels({ frames, colour }, value) {
  return { frames, colour, values: frames.map(value) };
}

export function runningTotals(variant, value) {
  let total = 0;
  return { ...levels(variant, (frame) => (total += value(frame))), lasts: true };
}
