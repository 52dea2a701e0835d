// What the views need to know about links: their load, their drops and their faults.

import { heat } from "../drawing.js";
import { BYTES, SHARE, ceiling, largest, show, sum } from "../units.js";

export const linkName = (link) => `${link.src} → ${link.dst}`;

export const congestionDrops = (frame, id) => frame.drops[id] - frame.fault_drops[id];

// Whether a fault can lose chunks in this run, so that its drops have two causes.
export const losesChunks = ({ faults, frames }) => Boolean(frames[0]?.fault_drops) && faults.some(({ loss }) => loss > 0);
export const faultDrops = ({ frames }) => sum(frames.map((frame) => sum(frame.fault_drops)));

// The title and value of a chart for each cause. `pick` takes what is wanted from a frame's counts by link.
export function dropCharts(variants, pick) {
  if (!variants.some(losesChunks)) return [["Drops so far, chunks", (frame) => pick(frame.drops)]];
  return [
    ["Drops by congestion so far", (frame) => pick(frame.drops) - pick(frame.fault_drops)],
    ["Drops by faults so far", (frame) => pick(frame.fault_drops)],
  ];
}

// Of a link in a grid, from a `Weathermap`'s picture.
export const cellColour = ({ shares, loads }, id) => (shares[id] || loads[id] ? heat(shares[id]) : "#eef1f4");

export const pausedShare = (frame, id) => frame.paused_us[id] / 1e6 / (frame.end - frame.start);

// The queue that is drawn as full under PFC. Few ever come near a switch's whole memory.
export function deepQueue(links, variants) {
  const memory = largest(links.map((link) => link.buffer_bytes));
  const deepest = largest(variants.flatMap(({ frames }) => frames.map((frame) => largest(frame.queue_max_bytes))));
  return Math.max(Math.min(ceiling(Math.max(deepest, memory / 128), BYTES), memory), deepest);
}

// The whole run as one frame.
export function wholeRun(frames, { links, queues, trims, pfc }) {
  const end = frames.at(-1)?.end || 1;
  const fold = (name, step) => {
    const totals = new Float64Array(links.length);
    for (const frame of frames) frame[name].forEach((value, id) => (totals[id] = step(totals[id], value, frame)));
    return [name, totals];
  };
  const mean = (name) => fold(name, (total, value, frame) => total + (value * (frame.end - frame.start)) / end);
  const counts = [...(queues ? ["drops", "fault_drops"] : []), ...(trims ? ["trims"] : []), ...(pfc ? ["pauses", "paused_us"] : [])];
  const backlog = queues ? [mean("queue_mean_bytes"), fold("queue_max_bytes", (a, b) => Math.max(a, b))] : [];
  return { start: 0, end, ...Object.fromEntries([mean("utilization"), ...backlog, ...counts.map((name) => fold(name, (a, b) => a + b))]) };
}

// What makes a link or a moment bad, weightiest first.
const troubles = (frame) => ["drops", "trims", "queue_mean_bytes", "paused_us", "utilization"].filter((name) => frame[name]);

export function worstFirst(links, whole) {
  const columns = troubles(whole).map((name) => whole[name]);
  return links.toSorted((a, b) => columns.reduce((order, own) => order || own[b.id] - own[a.id], 0));
}

export function hottestFrame(frames, id) {
  const names = troubles(frames[0]);
  return frames.reduce((a, b) => (names.reduce((order, name) => order || b[name][id] - a[name][id], 0) > 0 ? b : a));
}

// A seed's faults, as the server lists them, with their times in seconds.
export function timedFaults(faults) {
  return faults
    .filter((fault) => fault.links.length && (isImpaired(fault) || fault.paused))
    .map((fault) => ({ ...fault, start: fault.start_us / 1e6, end: (fault.end_us ?? Infinity) / 1e6 }));
}

// By link: the highest loss, the lowest speed and any pause of the faults that hold it at some time from `from` to `to`.
export function faultsBetween(faults, from, to) {
  const held = new Map();
  for (const { links, loss, speed, paused } of faults.filter(({ start, end }) => start <= to && from < end)) {
    for (const id of links) {
      const known = held.get(id) ?? { loss, speed };
      held.set(id, { loss: Math.max(loss, known.loss), speed: Math.min(speed, known.speed), paused: paused || known.paused });
    }
  }
  return held;
}

// One that holds throughout marks no time.
export const passing = (faults) => faults.filter(({ start, end }) => start > 0 || end < Infinity);

export const isDown = (fault) => fault?.loss === 1;
export const isImpaired = ({ loss, speed }) => loss > 0 || speed < 1;

export function faultWords(fault) {
  if (isDown(fault)) return "down";
  const { loss, speed, paused } = fault;
  const words = [paused && "paused", speed < 1 && `at ${show(speed, SHARE)} of its rate`, loss && `loses ${show(loss, SHARE)}`];
  return words.filter(Boolean).join(", ");
}
