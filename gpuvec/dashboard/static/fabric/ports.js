// The links of one router's run as a table, sorted and searched as the state says.

import { html, plainButton, row } from "../dom.js";
import { heat, rectangle } from "../drawing.js";
import { Plot } from "../plot.js";
import { LASTING, state } from "../state.js";
import { BYTES, SHARE, plural, show } from "../units.js";
import { congestionDrops, linkName, pausedShare, worstFirst } from "./links.js";

const [FEW, MOST] = [5, 80];

state.declare({ sort: LASTING, find: LASTING, rows: LASTING });

// By the key that sorts by it: a heading, a figure of the whole run, its units, and what it needs of the network.
const COLUMNS = {
  busy: ["busy", (whole, id) => whole.utilization[id], SHARE, () => true],
  queue: ["peak queue", (whole, id) => whole.queue_max_bytes[id], BYTES, ({ queues }) => queues],
  drops: ["drops", congestionDrops, undefined, ({ queues }) => queues],
  faults: ["drops by faults", (whole, id) => whole.fault_drops[id], undefined, (network, lossy) => lossy],
  trims: ["trims", (whole, id) => whole.trims[id], undefined, ({ trims }) => trims],
  pauses: ["pauses", (whole, id) => whole.pauses[id], undefined, ({ pfc }) => pfc],
  paused: ["paused", (whole, id) => pausedShare(whole, id), SHARE, ({ pfc }) => pfc],
};

export class Ports {
  #orders = new Map();
  #plots = [];

  // `settings` is the view's.
  constructor(network, clock, settings, choose) {
    Object.assign(this, { network, clock, settings, choose });
    this.table = html("table", { class: "ports" });
    this.count = html("div", { class: "tools quiet count" });
    this.element = html("div", {}, html("div", { class: "scroll" }, this.table), this.count);
  }

  show(frames, whole, lossy) {
    Object.assign(this, { frames, whole, lossy });
    this.#orders.clear();
  }

  // The links in the order of a column, or else with the worst first.
  sorted(name) {
    if (!this.#orders.has(name)) {
      const { whole, network } = this;
      const values = name && network.links.map(({ id }) => COLUMNS[name][1](whole, id));
      const order = name ? this.sorted(null).toSorted((a, b) => values[b.id] - values[a.id]) : worstFirst(network.wired, whole);
      this.#orders.set(name, this.frames.length ? order : []);
    }
    return this.#orders.get(name);
  }

  update() {
    const { network, whole, lossy } = this;
    const offered = Object.keys(COLUMNS).filter((name) => COLUMNS[name][3](network, true));
    const columns = offered.filter((name) => COLUMNS[name][3](network, lossy));
    const sort = state.oneOf("sort", network.queues ? offered : ["busy"]);
    const [wanted, words] = [state.whole("rows", 1, MOST) ?? FEW, state.get("find") ?? ""];
    const matches = network.matcher(words);
    const found = this.sorted(sort).filter(matches);
    const listed = found.slice(0, wanted);
    // A link can be the busiest with no drop and no queue, so the worst alone would miss it.
    const busiest = this.sorted("busy").find(matches);
    if (!sort && busiest && !listed.includes(busiest)) listed.push(busiest);

    this.#plots = listed.map((link) => this.#history(link));
    const rows = listed.map((link, i) => {
      const tag = link === busiest && whole.utilization[link.id] ? html("small", {}, " busiest") : null;
      const name = html("span", {}, plainButton(linkName(link), () => this.choose(link), `link ${link.id}`), tag);
      const figures = columns.map((own) => show(COLUMNS[own][1](whole, link.id), COLUMNS[own][2]));
      const line = row("td", name, this.#plots[i].element, figures);
      line.classList.toggle("chosen", link.id === this.settings.chosen);
      return line;
    });
    const heading = (text, name) => {
      const button = plainButton(text, () => state.set({ sort: name }), `sort ${name}`);
      return html("th", name === sort ? { "aria-sort": "descending" } : {}, Object.assign(button, { title: "Sort by this" }));
    };
    const title = (name) => (name === "drops" && lossy ? "drops by congestion" : COLUMNS[name][0]);
    const head = html("tr", {}, heading("Worst ports", null), html("th", {}, "over time"), columns.map((name) => heading(title(name), name)));
    this.table.replaceChildren(...(listed.length ? [head, ...rows] : []));

    const more = found.length > listed.length && wanted < MOST ? [plainButton("more", () => state.set({ rows: Math.min(4 * wanted, MOST) }), "more")] : [];
    const fewer = wanted > FEW ? [plainButton("fewer", () => state.set({ rows: null }), "fewer")] : [];
    const count = found.length ? `${show(listed.length)} of ${plural(found.length, "link")}, over the whole run` : `No link matches “${words}”.`;
    this.count.replaceChildren(...(this.frames.length ? [count, ...more, ...fewer] : []));
  }

  tick() {
    this.#plots.forEach((plot) => plot.tick());
  }

  #history(link) {
    const { frames, settings } = this;
    const paint = (context, x, height) => {
      for (const frame of frames) {
        const left = Math.floor(x(frame.start));
        rectangle(context, left, 0, Math.ceil(x(frame.end)) - left, height, heat(settings.share(frame, link)));
      }
    };
    return new Plot(this.clock, { height: 13, left: 0, paint });
  }
}
