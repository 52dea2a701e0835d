// What the views need to know about links, from a topology and a tape.

import { largest, sum } from "../units.js";

export const linkName = (link) => `${link.src} → ${link.dst}`;

// The whole tape as one frame.
export function wholeRun(frames, links) {
  const end = frames.at(-1)?.end || 1;
  const each = (reduce, value) => links.map(({ id }) => reduce(frames.map((frame) => value(frame, id))));
  const mean = (name) => each(sum, (frame, id) => (frame[name][id] * (frame.end - frame.start)) / end);
  return {
    queue_max_bytes: each(largest, (frame, id) => frame.queue_max_bytes[id]),
    queue_mean_bytes: mean("queue_mean_bytes"),
    utilization: mean("utilization"),
    drops: each(sum, (frame, id) => frame.drops[id]),
  };
}

// By drops, and then by the mean queue.
export function worstFirst(links, { drops, queue_mean_bytes: queue }) {
  return links.toSorted((a, b) => drops[b.id] - drops[a.id] || queue[b.id] - queue[a.id]);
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
