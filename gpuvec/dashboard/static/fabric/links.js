// What the views need to know about links: their load, their flows and their faults.

import { BYTES, SHARE, ceiling, largest, show, sum } from "../units.js";

export const linkName = (link) => `${link.src} → ${link.dst}`;

// The flow level has no buffers, and so knows nothing of queues, drops or routes.
export const hasQueues = (links) => links.some((link) => link.buffer_bytes);

// The counts by link that its frames have.
export function countsOf({ links, queue }) {
  return hasQueues(links) ? ["drops", ...({ trim: ["trims"], pfc: ["pauses", "paused_us"] }[queue] ?? [])] : [];
}

export const pausedShare = (frame, id) => frame.paused_us[id] / 1e6 / (frame.end - frame.start);

// The queue that is drawn as full under PFC. Few ever come near a switch's whole memory.
export function deepQueue(links, variants) {
  const memory = largest(links.map((link) => link.buffer_bytes));
  const deepest = largest(variants.flatMap(({ frames }) => frames.map((frame) => largest(frame.queue_max_bytes))));
  return Math.max(Math.min(ceiling(Math.max(deepest, memory / 128), BYTES), memory), deepest);
}

// The whole run as one frame.
export function wholeRun(frames, topology) {
  const { links } = topology;
  const end = frames.at(-1)?.end || 1;
  const each = (reduce, value) => links.map(({ id }) => reduce(frames.map((frame) => value(frame, id))));
  const mean = (name) => each(sum, (frame, id) => (frame[name][id] * (frame.end - frame.start)) / end);
  if (!hasQueues(links)) return { utilization: mean("utilization") };
  return {
    start: 0,
    end,
    queue_max_bytes: each(largest, (frame, id) => frame.queue_max_bytes[id]),
    queue_mean_bytes: mean("queue_mean_bytes"),
    utilization: mean("utilization"),
    ...Object.fromEntries(countsOf(topology).map((name) => [name, each(sum, (frame, id) => frame[name][id])])),
  };
}

// By drops, trims, the mean queue and the time paused, in that order. Without those, by utilisation.
export function worstFirst(links, { drops, trims, queue_mean_bytes: queue, paused_us: paused, utilization }) {
  const columns = drops ? [drops, trims, queue, paused].filter(Boolean) : [utilization];
  return links.toSorted((a, b) => columns.reduce((order, own) => order || own[b.id] - own[a.id], 0));
}

// For each flow that was routed over a link: when, and its hosts. Some flows have no one route.
export function crossings({ flows, route_changes: changes }, link) {
  const moves = Map.groupBy(changes, (change) => change.flow);
  return flows.flatMap((flow) => {
    const routes = [{ time_us: flow.start_us, new_path: flow.path }, ...(moves.get(flow.flow) ?? [])];
    return routes.flatMap(({ time_us: start, new_path: path }, i) => {
      const end = routes[i + 1]?.time_us ?? flow.end_us ?? Infinity;
      return path?.includes(link) ? [{ start: start / 1e6, end: end / 1e6, pair: `${flow.src}→${flow.dst}` }] : [];
    });
  });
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
