// What is drawn on a link that drops, trims, is paused or is deadlocked, in the weathermap and in the grids.

import { ALARM, cross, rectangle } from "../drawing.js";

// It is in no ramp. A network either trims or pauses, so the two can share it.
const GREEN = "#00795c";

function triangle(context, x, y, size) {
  context.beginPath();
  [[-1.3, -1], [1.3, -1], [0, 1.3]].forEach(([across, down]) => context.lineTo(x + size * across, y + size * down));
  context.closePath();
  Object.assign(context, { fillStyle: GREEN, strokeStyle: "white", lineWidth: 2, lineJoin: "round" });
  context.stroke();
  context.fill();
}

const bars = (ink, ground) => (context, x, y, size) => {
  rectangle(context, x - 1.3 * size, y - 1.4 * size, 2.6 * size, 2.8 * size, ground);
  for (const left of [-0.85, 0.25]) rectangle(context, x + left * size, y - size, 0.6 * size, 2 * size, ink);
};

// Around the cell of the chosen link.
export function outline(context, left, top, width, height) {
  Object.assign(context, { strokeStyle: "#0a84ff", lineWidth: 2 });
  context.strokeRect(left - 1, top - 1, width + 2, height + 2);
}

// By the name of the picture's list of links. Later ones are drawn on top. `along` is the place on a link,
// and `colour` fills a cell that is too small for the mark.
export const MARKS = {
  trimming: { key: "trims", along: 0.45, colour: GREEN, paint: triangle },
  paused: { key: "paused", along: 0.45, colour: GREEN, paint: bars(GREEN, "white") },
  dropping: { key: "drops by congestion", along: 0.3, colour: "black", paint: (context, x, y, size) => cross(context, x, y, "black", size) },
  losing: { key: "drops by faults", along: 0.15, colour: ALARM, paint: (context, x, y, size) => cross(context, x, y, ALARM, size) },
  deadlocked: { key: "deadlocked", along: 0.45, colour: ALARM, paint: bars("white", ALARM) },
};
