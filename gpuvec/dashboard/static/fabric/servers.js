// Servers as boxes of GPUs, and each rail as a line from its leaf through them. It shows one group of servers at a time.

import { pickable } from "../dom.js";
import { ALARM, Canvas, QUIET, label, line, rectangle, strideFor } from "../drawing.js";
import { cellColour, isDown } from "./links.js";
import { MARKS, outline } from "./marks.js";

const [LEFT, TOP, ROW, BOTTOM] = [92, 20, 16, 18];
const MOST_ABREAST = 32; // servers in a group, where no rails say which belong together

// Each group has a `name`, its `servers`, and the ids of its `hosts` and `leaves`. A server is a list of {node, leaf, up, down}.
export function serverGroups({ wired, node }) {
  const gpus = new Map();
  for (const link of wired) {
    const up = node.get(link.src).kind === "host";
    const [host, leaf] = up ? [node.get(link.src), link.dst] : [node.get(link.dst), link.src];
    if (host.server >= 0) gpus.set(host, { ...gpus.get(host), node: host, leaf, [up ? "up" : "down"]: link.id });
  }
  const inOrder = [...node.values()].flatMap((host) => gpus.get(host) ?? []);
  const servers = [...Map.groupBy(inOrder, (gpu) => gpu.node.server).values()];
  const groupOf = ([first]) => (Number.isInteger(first.node.rail) ? first.leaf : Math.floor(first.node.server / MOST_ABREAST));
  return [...Map.groupBy(servers, groupOf).values()].map((own) => ({
    name: `${own[0][0].node.server} to ${own.at(-1)[0].node.server}`,
    servers: own,
    hosts: new Set(own.flat().map((gpu) => gpu.node.id)),
    leaves: new Set(own.flat().map((gpu) => gpu.leaf)),
  }));
}

// Its picture is that of a `Weathermap`, with the `group` to draw.
export class Servers extends Canvas {
  constructor([{ servers }], choose, describe) {
    const row = Math.max(Math.min(ROW, 200 / servers[0].length), 4);
    super(TOP + servers[0].length * row + BOTTOM, (context) => this.#paint(context), "Servers, with each GPU's two links");
    this.row = row;
    this.element.classList.add("servers");
    const under = ({ offsetX: x, offsetY: y }) => this.#cells().find(({ left, top, width, height }) => left <= x && x < left + width && top <= y && y < top + height);
    pickable(this.element, under, choose, describe);
  }

  get #pitch() {
    return Math.min((this.width - LEFT - 2) / this.picture.group.servers.length, 64);
  }

  // A GPU's upper half is the link that it sends on, and its lower half the one that it receives on.
  #cells() {
    const [pitch, height] = [this.#pitch, this.row * 0.4];
    return this.picture.group.servers.flatMap((gpus, column) =>
      gpus.flatMap(({ up, down }, place) => {
        const [left, middle] = [LEFT + (column + 0.2) * pitch, TOP + (place + 0.5) * this.row];
        return [[up, middle - height], [down, middle]].map(([id, top]) => ({ id, left, top, width: 0.6 * pitch, height }));
      }),
    );
  }

  #paint(context) {
    const { picture, row } = this;
    const { servers, name } = picture.group;
    const [pitch, [first]] = [this.#pitch, servers];
    const railed = Number.isInteger(first[0].node.rail);
    label(context, `Servers ${name}. A GPU sends above, and receives below`, 0, 7, QUIET, "left");
    const every = strideFor(32, pitch);
    servers.forEach((gpus, column) => {
      const box = [LEFT + (column + 0.08) * pitch, TOP - 2, 0.84 * pitch, gpus.length * row + 4];
      Object.assign(context, { strokeStyle: "#8794a3", lineWidth: pitch < 10 ? 0.5 : 1 });
      context.strokeRect(...box);
      if (column % every === 0) label(context, gpus[0].node.server, LEFT + (column + 0.5) * pitch, TOP + first.length * row + 11, QUIET);
    });
    first.forEach(({ leaf }, place) => {
      const y = TOP + (place + 0.5) * row;
      if (railed) line(context, LEFT - 8, y, LEFT + servers.length * pitch, y, "#33414f");
      if (place % Math.ceil(11 / row) === 0) label(context, railed ? `${leaf} · rail ${place}` : `GPU ${place}`, LEFT - 11, y, QUIET, "right");
    });
    const cells = new Map(this.#cells().map((cell) => [cell.id, cell]));
    for (const { id, left, top, width, height } of cells.values()) {
      rectangle(context, left, top, width, height, isDown(picture.faults.get(id)) ? ALARM : cellColour(picture, id));
    }
    for (const [kind, { paint }] of Object.entries(MARKS)) {
      for (const { left, top, width, height } of picture[kind].flatMap((id) => cells.get(id) ?? [])) paint(context, left + width / 2, top + height / 2, 2);
    }
    const chosen = cells.get(picture.chosen);
    if (chosen) outline(context, chosen.left, chosen.top, chosen.width, chosen.height);
  }
}
