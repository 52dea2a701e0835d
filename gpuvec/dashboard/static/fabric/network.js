// A fabric's topology, with what the views look up in it.

import { plural } from "../units.js";

const [CROWD, THRONG] = [200, 10_000]; // links

export class Network {
  #byKey = new Map();
  #keys = [];

  constructor({ nodes, links, queue }) {
    Object.assign(this, { nodes, links, pfc: queue === "pfc", trims: queue === "trim" });
    this.node = new Map(nodes.map((node) => [node.id, node]));
    // The flow level has no buffers, and so knows nothing of queues, drops or routes.
    this.buffers = [...new Set(links.map((link) => link.buffer_bytes).filter(Boolean))];
    this.queues = this.buffers.length > 0;
    this.wired = links.filter(({ src, dst }) => this.node.get(src).kind !== "empty" && this.node.get(dst).kind !== "empty");
    this.crowded = links.length > CROWD; // so that lines are hard to follow
    this.vast = links.length > THRONG; // so that they would be one blot
    for (const { id, src, dst } of links) {
      const key = this.#byKey.has(`${src}-${dst}`) ? `${src}-${dst}-${id}` : `${src}-${dst}`;
      this.#byKey.set((this.#keys[id] = key), links[id]);
    }
  }

  // What the address calls a link, and back.
  keyOf = ({ id }) => this.#keys[id];
  linkAt = (key) => this.#byKey.get(key);

  // A test for links. Each word must name one of its ends, or the end on its side of an arrow.
  // A word with a number is a whole name, so that leaf1 is not leaf12. A host also answers to its server and rail.
  matcher(text) {
    const wordsOf = (part) => part.toLowerCase().replace(/([a-z])\s+(?=\d)/g, "$1").split(/[\s,-]+/).filter(Boolean);
    const named = (word) => {
      const fits = (name) => (/\d$/.test(word) ? name === word : name.startsWith(word));
      const names = ({ id, server, rail }) => [id, ...(server >= 0 ? [`server${server}`] : []), ...(Number.isInteger(rail) ? [`rail${rail}`] : [])];
      return new Set(this.nodes.filter((node) => names(node).some(fits)).map(({ id }) => id));
    };
    const [from, to] = text.split(/→|>/).map((part) => wordsOf(part).map(named));
    if (!to) return ({ src, dst }) => from.every((ids) => ids.has(src) || ids.has(dst));
    return ({ src, dst }) => from.every((ids) => ids.has(src)) && to.every((ids) => ids.has(dst));
  }

  get description() {
    const tiers = [...Map.groupBy(this.nodes, (node) => node.kind)].toSorted(([, a], [, b]) => b[0].tier - a[0].tier);
    const counts = tiers.map(([kind, own]) => plural(own.length, kind.replace("empty", "empty port")).replace("leafs", "leaves"));
    const { server, rail } = this.nodes.findLast((node) => node.kind === "host");
    const servers = server === undefined ? "" : ` · ${plural(server + 1, "server")}${rail ? ` on ${rail + 1} rails` : ""}`;
    return `From the top: ${counts.join(", ")}${servers}`;
  }
}
