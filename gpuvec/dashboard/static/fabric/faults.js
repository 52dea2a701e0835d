// A seed's faults, as the server lists them, with their times in seconds.

import { SHARE, show } from "../units.js";

export function timedFaults(faults) {
  return faults
    .filter(({ links, loss, speed }) => links.length && (loss > 0 || speed < 1))
    .map((fault) => ({ ...fault, start: fault.start_us / 1e6, end: (fault.end_us ?? Infinity) / 1e6 }));
}

// By link: the highest loss and the lowest speed of the faults that hold it at some time from `from` to `to`.
export function faultsBetween(faults, from, to) {
  const held = new Map();
  for (const { links, loss, speed } of faults.filter(({ start, end }) => start <= to && from < end)) {
    for (const id of links) {
      const known = held.get(id) ?? { loss, speed };
      held.set(id, { loss: Math.max(loss, known.loss), speed: Math.min(speed, known.speed) });
    }
  }
  return held;
}

// One that holds throughout marks no time.
export const passing = (faults) => faults.filter(({ start, end }) => start > 0 || end < Infinity);

export const isDown = (fault) => fault?.loss === 1;

export function faultWords(fault) {
  if (isDown(fault)) return "down";
  const { loss, speed } = fault;
  return [...(speed < 1 ? [`at ${show(speed, SHARE)} of its rate`] : []), ...(loss ? [`loses ${show(loss, SHARE)}`] : [])].join(", ");
}
