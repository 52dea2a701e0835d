// Links between two tiers of switches as a grid for each direction, for when there are too many to follow by eye.

import { pickable } from "../dom.js";
import { ALARM, Canvas, INK, QUIET, heat, label, line, rectangle } from "../drawing.js";
import { isDown } from "./links.js";
import { MARKS } from "./marks.js";

const [LEFT, TOP, BOTTOM] = [28, 16, 14];
const MOST_ABREAST = 32; // columns, for the two directions to stand side by side
const LEAST_MARKED = 6; // pixels of a cell

// For each tier whose nodes have several parents: its links up, and those down. A node's links are a column.
// In pods it reaches only some of the tier above, so a row is its first uplink, its second, and so on.
// On rails a server counts as one node, with a link to each of several leaves.
export function meshes({ nodes, links }) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const servers = [];
  const owner = (node) => (Number.isInteger(node.rail) ? (servers[node.server] ??= { id: `server${node.server}`, kind: "server", tier: 0 }) : node);
  const cells = links.flatMap(({ id, src, dst }) => {
    const [low, high] = [byId.get(src), byId.get(dst)].sort((a, b) => a.tier - b.tier);
    return low.kind === "empty" || high.kind === "empty" ? [] : [{ id, low: owner(low), high, up: low.id === src }];
  });
  const places = (own, end) => new Map([...new Set(own.map((cell) => cell[end]))].map((node, i) => [node, i]));
  return [...Map.groupBy(cells, (cell) => cell.low.tier).values()]
    .map((own) => {
      const ports = [...Map.groupBy(own, (cell) => cell.low).values()].flatMap((column) => {
        const rows = places(column, "high");
        return column.map((cell) => ({ ...cell, row: rows.get(cell.high) }));
      });
      const [highs, rows] = [[...places(own, "high").keys()], new Set(ports.map(({ row }) => row))];
      const names = highs.length === rows.size ? highs.map(short) : [...rows].map((row) => `#${row}`);
      return { cells: ports, columns: places(own, "low"), rows: names };
    })
    .filter((mesh) => mesh.cells.length > 2 * mesh.columns.size);
}

// S is for a spine.
const short = ({ id, kind }) => id.replace(kind, kind === "server" ? "" : kind[0].toUpperCase());

// Its picture is that of a `Weathermap`.
export class Matrix extends Canvas {
  constructor(mesh, choose, describe) {
    const stacked = mesh.columns.size > MOST_ABREAST;
    const rowHeight = Math.min(stacked ? 7 : 12, 200 / mesh.rows.length);
    const gridHeight = TOP + mesh.rows.length * rowHeight + BOTTOM;
    super(gridHeight * (stacked ? 2 : 1), (context) => this.#paint(context), "The same links as a grid");
    Object.assign(this, { mesh, stacked, rowHeight, gridHeight });
    this.element.classList.add("matrix");
    pickable(this.element, (event) => this.#cellAt(event), choose, describe);
  }

  #box({ low, row, up }) {
    const { columns } = this.mesh;
    const room = this.width / (this.stacked ? 1 : 2);
    const [x, y] = up ? [0, 0] : this.stacked ? [0, this.gridHeight] : [room, 0];
    const width = (room - LEFT - 4) / columns.size;
    return [x + LEFT + columns.get(low) * width, y + TOP + row * this.rowHeight, width, this.rowHeight];
  }

  #cellAt({ offsetX: x, offsetY: y }) {
    return this.mesh.cells.find((cell) => {
      const [left, top, width, height] = this.#box(cell);
      return left <= x && x < left + width && top <= y && y < top + height;
    });
  }

  #paint(context) {
    const { shares, loads, dropping, faults, chosen } = this.picture;
    const drops = new Set(dropping);
    const marks = new Map(["trimming", "paused", "deadlocked"].flatMap((name) => this.picture[name].map((id) => [id, MARKS[name]])));
    for (const cell of this.mesh.cells) {
      const [left, top, width, height] = this.#box(cell);
      const [share, gap] = [shares[cell.id] ?? 0, Math.min(width, height) > 4];
      if (isDown(faults.get(cell.id))) {
        line(context, left, top + height - gap, left + width - gap, top, ALARM, 1.4);
        continue;
      }
      rectangle(context, left, top, width - gap, height - gap, share || loads[cell.id] ? heat(share) : "#eef1f4");
      const [mark, room] = [marks.get(cell.id), Math.min(width, height) - 1];
      if (mark && room < LEAST_MARKED) rectangle(context, left, top, width - gap, height - gap, mark.colour);
      else if (mark && !drops.has(cell.id)) mark.paint(context, left + width / 2 - 0.5, top + height / 2 - 0.5, Math.min(room / 3, 3));
      if (gap && drops.has(cell.id)) label(context, "×", left + width / 2 - 0.5, top + height / 2, share > 0.55 ? "white" : INK);
    }
    for (const cell of this.mesh.cells.filter(({ id }) => id === chosen)) {
      const [left, top, width, height] = this.#box(cell);
      Object.assign(context, { strokeStyle: "#0a84ff", lineWidth: 2 });
      context.strokeRect(left - 1, top - 1, width + 1, height + 1);
    }
    label(context, "pale: idle", this.width - 4, 7, QUIET, "right");
    [true, false].forEach((up) => this.#drawAxes(context, up));
  }

  #drawAxes(context, up) {
    const { columns, rows, cells: [{ low, high }] } = this.mesh;
    const [left, top, width, height] = this.#box({ low, row: 0, up });
    const kinds = up ? [low.kind, high.kind] : [high.kind, low.kind];
    const byPort = rows[0].startsWith("#") ? `, by the ${low.kind}'s uplink` : "";
    label(context, `${up ? "Up" : "Down"}: ${kinds.join(" → ")}${this.stacked ? byPort : ""}`, left, top - 9, QUIET, "left");
    rows.forEach((name, i) => {
      if (i % Math.ceil(11 / height) === 0) label(context, name, left - 3, top + (i + 0.5) * height, QUIET, "right");
    });
    const every = 2 ** Math.max(Math.ceil(Math.log2(30 / width)), 0);
    columns.forEach((i, node) => {
      if (i % every === 0) label(context, short(node), left + (i + 0.5) * width, top + rows.length * height + 7, QUIET);
    });
  }
}
