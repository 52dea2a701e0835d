// Links between two tiers of switches as a grid for each direction, for when there are too many to follow by eye.

import { pickable } from "../dom.js";
import { ALARM, Canvas, QUIET, label, line, strideFor } from "../drawing.js";
import { cellColour, isDown } from "./links.js";
import { MARKS, outline } from "./marks.js";

const [LEFT, TOP, BOTTOM] = [28, 16, 14];
const MOST_ABREAST = 32; // columns, for the two directions to stand side by side
const [LEAST_WIDE, LEAST_MARKED] = [3, 6]; // pixels of a cell
const ROOMY = 400; // pixels, for a note beside the title

// For each tier whose nodes have several parents: its links up, and those down. A node's links are a column.
// In pods it reaches only some of the tier above, so a row is its first uplink, its second, and so on.
// On rails a server counts as one node, with a link to each of several leaves.
export function meshes({ node: byId, wired }) {
  const servers = [];
  const owner = (node) => (Number.isInteger(node.rail) ? (servers[node.server] ??= { id: `server${node.server}`, kind: "server", tier: 0 }) : node);
  const cells = wired.map(({ id, src, dst }) => {
    const [low, high] = [byId.get(src), byId.get(dst)].sort((a, b) => a.tier - b.tier);
    return { id, low: owner(low), high, up: low.id === src };
  });
  const places = (own, end) => new Map([...new Set(own.map((cell) => cell[end]))].map((node, i) => [node, i]));
  return [...Map.groupBy(cells, (cell) => cell.low.tier).values()]
    .map((own) => {
      const ports = [...Map.groupBy(own, (cell) => cell.low).values()].flatMap((column, place) => {
        const rows = places(column, "high");
        return column.map((cell) => Object.assign(cell, { column: place, row: rows.get(cell.high) }));
      });
      const [highs, rows] = [[...places(own, "high").keys()], new Set(ports.map(({ row }) => row))];
      const names = highs.length === rows.size ? highs.map(short) : [...rows].map((row) => `#${row}`);
      return { cells: ports, columns: places(own, "low"), rows: names };
    })
    .filter((mesh) => mesh.cells.length > 2 * mesh.columns.size);
}

// S is for a spine.
const short = ({ id, kind }) => id.replace(kind, kind === "server" ? "" : kind[0].toUpperCase());

// Its picture is that of a `Weathermap`. Where columns would be too narrow to see, several share one, which shows their worst link.
export class Matrix extends Canvas {
  #shown = [];

  constructor(mesh, choose, describe) {
    const stacked = mesh.columns.size > MOST_ABREAST;
    const rowHeight = Math.min(stacked ? 7 : 12, 200 / mesh.rows.length);
    const gridHeight = TOP + mesh.rows.length * rowHeight + BOTTOM;
    super(gridHeight * (stacked ? 2 : 1), (context) => this.#paint(context), "The same links as a grid");
    Object.assign(this, { mesh, stacked, rowHeight, gridHeight });
    this.element.classList.add("matrix");
    pickable(this.element, (event) => this.#cellAt(event), choose, describe);
  }

  get #room() {
    return this.width / (this.stacked ? 1 : 2) - LEFT - 4;
  }

  // How many columns share one.
  get #pooled() {
    return strideFor(LEAST_WIDE, this.#room / this.mesh.columns.size);
  }

  #box({ column, row, up }, pooled = this.#pooled) {
    const [x, y] = up ? [0, 0] : this.stacked ? [0, this.gridHeight] : [this.width / 2, 0];
    const width = this.#room / Math.ceil(this.mesh.columns.size / pooled);
    return [x + LEFT + Math.floor(column / pooled) * width, y + TOP + row * this.rowHeight, width, this.rowHeight];
  }

  #cellAt({ offsetX: x, offsetY: y }) {
    const pooled = this.#pooled;
    return this.#shown.find((cell) => {
      const [left, top, width, height] = this.#box(cell, pooled);
      return left <= x && x < left + width && top <= y && y < top + height;
    });
  }

  #paint(context) {
    const { picture, mesh } = this;
    const { shares, loads, faults, chosen } = picture;
    const marks = new Map(Object.entries(MARKS).flatMap(([name, mark]) => picture[name].map((id) => [id, mark])));
    const [pooled, worst, scores] = [this.#pooled, [], []];
    for (const cell of mesh.cells) {
      const { id, column, row, up } = cell;
      const place = 2 * (Math.floor(column / pooled) * mesh.rows.length + row) + (up ? 1 : 0);
      const trouble = (faults.size && isDown(faults.get(id)) ? 4 : 0) + (marks.size && marks.has(id) ? 2 : 0);
      const score = trouble + (shares[id] ?? 0) + (loads[id] ?? 0) / 1000;
      if (scores[place] >= score) continue;
      worst[place] = cell;
      scores[place] = score;
    }
    this.#shown = worst.filter(Boolean);
    const [, , width, height] = this.#box(mesh.cells[0], pooled);
    const room = Math.min(width, height) - 1;
    const gap = room > 3;
    const fillOf = ({ id }) => (isDown(faults.get(id)) ? "white" : room < LEAST_MARKED && marks.has(id) ? marks.get(id).colour : cellColour(picture, id));
    // Changing the colour takes longer than filling a cell.
    for (const [colour, cells] of Map.groupBy(this.#shown, fillOf)) {
      context.fillStyle = colour;
      for (const cell of cells) {
        const box = this.#box(cell, pooled);
        context.fillRect(box[0], box[1], width - gap, height - gap);
      }
    }
    for (const cell of this.#shown.filter(({ id }) => faults.has(id) || marks.has(id))) {
      const [left, top] = this.#box(cell, pooled);
      if (isDown(faults.get(cell.id))) line(context, left, top + height - gap, left + width - gap, top, ALARM, 1.4);
      else if (room >= LEAST_MARKED) marks.get(cell.id)?.paint(context, left + width / 2 - 0.5, top + height / 2 - 0.5, Math.min(room / 3.5, 3));
    }
    for (const cell of mesh.cells.filter(({ id }) => id === chosen)) {
      const [left, top] = this.#box(cell);
      outline(context, left, top, width - 1, height - 1);
    }
    if (this.width > ROOMY) label(context, `${pooled > 1 ? `worst of each ${pooled}; ` : ""}pale: idle`, this.width - 4, 7, QUIET, "right");
    [true, false].forEach((up) => this.#drawAxes(context, up));
  }

  #drawAxes(context, up) {
    const { columns, rows, cells: [{ low, high }] } = this.mesh;
    const [left, top, width, height] = this.#box({ column: 0, row: 0, up });
    const pitch = width / this.#pooled;
    const kinds = up ? [low.kind, high.kind] : [high.kind, low.kind];
    const byPort = rows[0].startsWith("#") ? `, by the ${low.kind}'s uplink` : "";
    label(context, `${up ? "Up" : "Down"}: ${kinds.join(" → ")}${this.stacked ? byPort : ""}`, left, top - 9, QUIET, "left");
    rows.forEach((name, i) => {
      if (i % Math.ceil(11 / height) === 0) label(context, name, left - 3, top + (i + 0.5) * height, QUIET, "right");
    });
    const every = strideFor(36, pitch);
    columns.forEach((i, node) => {
      if (i % every === 0) label(context, short(node), left + (i + 0.5) * pitch, top + rows.length * height + 7, QUIET);
    });
  }
}
