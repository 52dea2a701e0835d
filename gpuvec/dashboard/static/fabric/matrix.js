// Links between two tiers of switches as a grid for each direction, for when there are too many to follow by eye.

import { Canvas, label } from "../canvas.js";
import { INK, QUIET, heat } from "../colours.js";
import { withTip } from "../dom.js";

const [LEFT, TOP, BOTTOM] = [24, 16, 14];

// For each tier whose nodes have several parents: its links up, and those down.
export function meshes({ nodes, links }) {
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const cells = links.map(({ id, src, dst }) => {
    const [low, high] = [byId.get(src), byId.get(dst)].sort((a, b) => a.tier - b.tier);
    return { id, low, high, up: low.id === src };
  });
  const places = (own, end) => new Map([...new Set(own.map((cell) => cell[end]))].map((node, i) => [node, i]));
  return [...Map.groupBy(cells, (cell) => cell.low.tier).values()]
    .map((own) => ({ cells: own, columns: places(own, "low"), rows: places(own, "high") }))
    .filter((mesh) => mesh.cells.length > 2 * mesh.columns.size);
}

export class Matrix {
  #picture = { shares: [], loads: [], dropping: [], chosen: null };

  constructor(mesh, choose, describe) {
    this.mesh = mesh;
    this.rowHeight = Math.min(12, 200 / mesh.rows.size);
    const height = TOP + mesh.rows.size * this.rowHeight + BOTTOM;
    this.canvas = new Canvas(height, (context) => this.#paint(context), "The same links as a grid");
    this.element = this.canvas.element;
    this.element.classList.add("matrix");
    this.element.addEventListener("click", (event) => {
      const cell = this.#cellAt(event);
      if (cell) choose(cell.id);
    });
    withTip(this.element, (event) => {
      const cell = this.#cellAt(event);
      return cell && describe(cell.id);
    });
  }

  // As for a `Clos`.
  show(picture) {
    this.#picture = picture;
    this.canvas.draw();
  }

  #box({ low, high, up }) {
    const { columns, rows } = this.mesh;
    const half = this.canvas.width / 2;
    const width = (half - LEFT - 4) / columns.size;
    return [!up * half + LEFT + columns.get(low) * width, TOP + rows.get(high) * this.rowHeight, width, this.rowHeight];
  }

  #cellAt({ offsetX: x, offsetY: y }) {
    return this.mesh.cells.find((cell) => {
      const [left, top, width, height] = this.#box(cell);
      return left <= x && x < left + width && top <= y && y < top + height;
    });
  }

  #paint(context) {
    const { shares, loads, dropping, chosen } = this.#picture;
    const drops = new Set(dropping);
    for (const cell of this.mesh.cells) {
      const [left, top, width, height] = this.#box(cell);
      const [share, gap] = [shares[cell.id] ?? 0, Math.min(width, height) > 4];
      context.fillStyle = share || loads[cell.id] ? heat(share) : "#eef1f4";
      context.fillRect(left, top, width - gap, height - gap);
      if (gap && drops.has(cell.id)) label(context, "×", left + width / 2 - 0.5, top + height / 2, share > 0.55 ? "white" : INK);
    }
    for (const cell of this.mesh.cells.filter(({ id }) => id === chosen)) {
      const [left, top, width, height] = this.#box(cell);
      Object.assign(context, { strokeStyle: "#0a84ff", lineWidth: 2 });
      context.strokeRect(left - 1, top - 1, width + 1, height + 1);
    }
    label(context, "pale: idle", this.canvas.width - 4, 7, QUIET, "right");
    [true, false].forEach((up) => this.#drawAxes(context, up));
  }

  #drawAxes(context, up) {
    const [lows, highs] = [[...this.mesh.columns.keys()], [...this.mesh.rows.keys()]];
    const short = (node) => node.kind[0].toUpperCase() + node.id.replace(node.kind, "");
    const [left, , width, height] = this.#box({ low: lows[0], high: highs[0], up });
    const kinds = up ? [lows[0].kind, highs[0].kind] : [highs[0].kind, lows[0].kind];
    label(context, `${up ? "Up" : "Down"}: ${kinds.join(" → ")}`, left, 7, QUIET, "left");
    highs.forEach((node, i) => {
      if (i % Math.ceil(11 / height) === 0) label(context, short(node), left - 3, TOP + (i + 0.5) * height, QUIET, "right");
    });
    lows.forEach((node, i) => {
      if (i % Math.ceil(26 / width) === 0) label(context, short(node), left + (i + 0.5) * width, TOP + highs.length * height + 7, QUIET);
    });
  }
}
