// The network as a weathermap: each half of a cable is the link that leaves the node at that end.

import { pickable } from "../dom.js";
import { ALARM, ALARM_SHADE, Canvas, QUIET, heat, label, line, symbolKey } from "../drawing.js";
import { distance, layOut } from "./layout.js";
import { isDown, isImpaired, passing } from "./links.js";
import { MARKS } from "./marks.js";

const [ROUTE, CHOSEN] = ["#0a84ff", "#bfe6ff"];
const THRONG = 2000; // links
const REACH = 8; // of the pointer, in pixels

// In its picture, `shares` (colour) and `loads` (width) are by link, from 0 to 1. `left`, `joined` and each of
// `MARKS` list links, and `faults` maps them to what holds them.
export class Weathermap extends Canvas {
  #layout = null;

  constructor(network, choose, describe) {
    const tiers = new Set(network.nodes.map((node) => node.tier)).size;
    const height = 90 * tiers + (network.crowded ? 20 : 0);
    super(height, (context, width) => this.#paint(context, width, height), "The network, with each link coloured by its load");
    this.network = network;
    this.element.classList.add("weathermap");
    pickable(this.element, (event) => this.#nearest(event), choose, describe);
  }

  // Among crossing links, a hot one is more likely to be the one that is meant.
  #nearest({ offsetX, offsetY }) {
    let [best, least] = [null, REACH];
    for (const half of this.#layout?.halves ?? []) {
      const away = distance(half, offsetX, offsetY) - 2.5 * (this.picture.shares[half.id] ?? 0);
      if (away < least && !half.empty) [best, least] = [half, away];
    }
    return best;
  }

  #paint(context, width, height) {
    if (this.#layout?.width !== width) this.#layout = { width, ...layOut(this.network, width, height) };
    const { rows, halves } = this.#layout;
    const { shares, loads, left, joined, faults, chosen } = this.picture;
    const scale = this.network.crowded ? 0.62 : 1;
    const diamond = halves.length > THRONG ? 0.5 : scale ** 0.5;
    const share = (half) => shares[half.id] ?? 0;
    const girth = (half) => Math.min((0.8 + 2.8 * (loads[half.id] ?? 0)) * scale, Math.max(half.room * 0.5, 0.5 + 2 * share(half)));
    const mark = (paint, along) => (id) => {
      const { x, y, dx, dy } = halves[id];
      paint(context, x + along * dx, y + along * dy);
    };
    if (chosen !== null) {
      const { x, y, dx, dy } = halves[chosen];
      line(context, x, y, x + 2 * dx, y + 2 * dy, CHOSEN, 5 * scale);
      line(context, x, y, x + dx, y + dy, CHOSEN, 12 * scale);
    }
    const working = halves.filter(({ id, empty }) => !empty && !isDown(faults.get(id)));
    for (const half of working.toSorted((a, b) => share(a) - share(b))) {
      const idle = !loads[half.id] && !share(half);
      // In a crowd, calm links step back.
      context.globalAlpha = idle ? 0.65 * scale : Math.min(scale ** 1.5 + 3 * share(half), 1);
      arrow(context, half, girth(half), heat(share(half)), !idle && (scale === 1 || share(half) > 0.25));
    }
    context.globalAlpha = 1;
    for (const [id, fault] of faults) faultMark(context, halves[id], fault, scale);
    const alive = new Set(working.map(({ src }) => src));
    rows.forEach((row) => drawNodes(context, row, alive));
    for (const [name, { paint, along }] of Object.entries(MARKS)) {
      this.picture[name].forEach(mark((...place) => paint(...place, 3.5 * scale), along));
    }
    left.forEach(mark(routeMark("white", diamond), 0.6));
    joined.forEach(mark(routeMark(ROUTE, diamond), 0.6));
  }
}

function arrow(context, { x, y, dx, dy }, girth, colour, headed = true) {
  const length = Math.hypot(dx, dy);
  const [ux, uy] = [dx / length, dy / length];
  const [head, wing] = headed ? [4 + girth, 1.4 + girth * 0.8] : [0, 0];
  const [neckX, neckY] = [x + dx - ux * head, y + dy - uy * head];
  line(context, x, y, neckX + ux / 2, neckY + uy / 2, colour, girth);
  context.fillStyle = colour;
  context.beginPath();
  context.moveTo(x + dx, y + dy);
  context.lineTo(neckX - uy * wing, neckY + ux * wing);
  context.lineTo(neckX + uy * wing, neckY - ux * wing);
  context.fill();
}

// Where names do not fit, a node has only its number, and a host only if it is the first of its group.
function drawNodes(context, row, alive) {
  const fits = (text, room) => context.measureText(text).width + 3 <= room;
  const numberOf = (box) => box.id.replace(box.kind, "");
  const last = row.reduce((a, b) => (b.id.length >= a.id.length ? b : a));
  let clear = -Infinity;
  for (const box of row) {
    if (box.kind === "empty") continue;
    context.fillStyle = !alive.has(box.id) ? ALARM : box.kind === "host" ? "#8794a3" : "#33414f";
    context.fillRect(box.x - box.width / 2, box.y - box.height / 2, box.width, box.height);
    if (box.kind === "host") {
      const every = fits(numberOf(last), box.pitch);
      const x = every ? box.x : box.x - box.width / 2;
      if (!every && (!box.first || x < clear)) continue;
      label(context, numberOf(box), x, box.y + 14, QUIET, every ? "center" : "left");
      clear = x + context.measureText(numberOf(last)).width + 4;
    } else {
      const names = [(own) => own.id, (own) => own.kind[0].toUpperCase() + numberOf(own), numberOf];
      const name = names.find((candidate) => fits(candidate(last), box.width));
      if (name) label(context, name(box), box.x, box.y + 0.5, "white");
    }
  }
}

// A lesser fault has only a ring, or a box if it pauses, since it may hold every link, and those still carry traffic.
function faultMark(context, { x, y, dx, dy }, fault, scale = 1) {
  if (isDown(fault)) {
    context.setLineDash([4, 3]);
    line(context, x, y, x + dx, y + dy, ALARM, 1.6 * scale);
    context.setLineDash([]);
    return;
  }
  Object.assign(context, { strokeStyle: ALARM, lineWidth: 1.3 * scale });
  context.beginPath();
  if (isImpaired(fault)) context.arc(x + dx, y + dy, 3.5 * scale, 0, 2 * Math.PI);
  if (fault.paused) context.rect(x + dx - 4.5 * scale, y + dy - 4.5 * scale, 9 * scale, 9 * scale);
  context.stroke();
}

export const markKey = (name) => symbolKey((context) => MARKS[name].paint(context, 18, 7, 3.5), MARKS[name].key);

const routeMark = (fill, scale = 1) => (context, x, y) => {
  context.beginPath();
  [[0, -5], [5, 0], [0, 5], [-5, 0]].forEach(([across, down]) => context.lineTo(x + scale * across, y + scale * down));
  context.closePath();
  Object.assign(context, { fillStyle: fill, strokeStyle: fill === ROUTE ? "white" : ROUTE, lineWidth: 1.5 * scale });
  context.fill();
  context.stroke();
};

export function faultKeys(faults) {
  const shade = (context) => line(context, 6, 7, 26, 7, ALARM_SHADE, 12);
  const mark = (fault) => (context) => faultMark(context, { x: 4, y: 7, dx: isDown(fault) ? 22 : 14, dy: 0 }, fault);
  const lesser = faults.filter((fault) => !isDown(fault));
  return [
    ...(faults.some(isDown) ? [symbolKey(mark({ loss: 1 }), "down")] : []),
    ...(lesser.some(isImpaired) ? [symbolKey(mark({ speed: 0 }), "slow or lossy")] : []),
    ...(lesser.some(({ paused }) => paused) ? [symbolKey(mark({ paused: true }), "paused by a fault")] : []),
    ...(passing(faults).length ? [symbolKey(shade, "during a fault")] : []),
  ];
}

// A vast network has only grids, which show neither directions nor routes.
export function weathermapKeys({ queues, trims, pfc, vast }) {
  const lines = () => [
    symbolKey((context) => arrow(context, { x: 2, y: 7, dx: 22, dy: 0 }, 3, heat(0.5)), "one way; wider is busier"),
    symbolKey((context) => line(context, 6, 7, 26, 7, CHOSEN, 10), "chosen"),
  ];
  const routes = () => symbolKey((context) => ["white", ROUTE].forEach((fill, i) => routeMark(fill)(context, 6 + 13 * i, 7)), "route left, taken");
  const marks = [queues && "dropping", trims && "trimming", pfc && "paused"].filter(Boolean).map(markKey);
  return vast ? marks : [...lines(), ...marks, ...(queues ? [routes()] : [])];
}
