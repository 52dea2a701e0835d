// One router's network at the playhead, and its worst ports over the whole run.

import { html, key, plainButton, row } from "../dom.js";
import { heat, rectangle } from "../drawing.js";
import { Plot, frameIndex } from "../plot.js";
import { BYTES, SHARE, TIME, largest, plural, show } from "../units.js";
import { countsOf, faultWords, faultsBetween, hasQueues, linkName, pausedShare, wholeRun, worstFirst } from "./links.js";
import { Matrix, meshes } from "./matrix.js";
import { Weathermap, crowded } from "./weathermap.js";

const [WORST, MOST_NAMED, FEW_FRAMES] = [5, 12, 4];
// The worst ports' columns, by the count that each needs.
const COLUMNS = {
  drops: ["drops", (whole, id) => show(whole.drops[id])],
  trims: ["trims", (whole, id) => show(whole.trims[id])],
  pauses: ["pauses", (whole, id) => show(whole.pauses[id])],
  paused_us: ["paused", (whole, id) => show(pausedShare(whole, id), SHARE, 2)],
};

export class Panel {
  #plots = [];
  #rows = new Map();
  #faults = new Map();
  #deadlocked = [];

  // `settings` is the view's: {chosen, share, whole, recent}.
  constructor(topology, clock, variant, settings, choose) {
    Object.assign(this, { links: topology.links, queues: hasQueues(topology.links), clock, settings, choose });
    Object.assign(this, { topology, counts: countsOf(topology) });
    const describe = ({ id }) => this.#describe(id);
    const grids = crowded(topology) ? meshes(topology).map((mesh) => new Matrix(mesh, choose, describe)) : [];
    this.pictures = [new Weathermap(topology, choose, describe), ...grids];
    this.summary = html("small");
    this.deadlock = html("p", { class: "deadlock", hidden: "" });
    this.table = html("table", { class: "ports" });
    const title = html("h3", {}, key(variant.colour, variant.label), this.summary);
    const [weathermap, ...rest] = this.pictures.map(({ element }) => element);
    const tiers = crowded(topology) ? html("div", { class: "tiers quiet" }, tierNames(topology)) : null;
    this.element = html("section", { class: "card" }, title, weathermap, tiers, rest, this.deadlock, this.table);
  }

  show(variant) {
    this.variant = variant;
    this.whole = wholeRun(variant.frames, this.topology);
    const empty = new Set(this.topology.nodes.filter(({ kind }) => kind === "empty").map(({ id }) => id));
    const real = this.links.filter(({ src, dst }) => !empty.has(src) && !empty.has(dst));
    this.worst = worstFirst(real, this.whole).slice(0, variant.frames.length ? WORST : 0);
    const metrics = variant.trace?.metrics;
    this.summary.textContent = metrics ? summarise(metrics, this.counts) : "";
    this.#nameDeadlock(variant.trace?.deadlock ?? []);
    this.#plots = this.worst.map((link) => this.#history(link));
    this.#rows = new Map(this.worst.map((link, i) => {
      const name = plainButton(linkName(link), () => this.choose(link));
      const numbers = [show(this.whole.utilization[link.id], SHARE, 2), ...this.counts.map((name) => COLUMNS[name][1](this.whole, link.id))];
      return [link.id, row("td", name, this.#plots[i].element, numbers)];
    }));
    const head = row("th", "Worst ports", "over time", "busy", this.counts.map((name) => COLUMNS[name][0]));
    this.table.replaceChildren(...(this.worst.length ? [head] : []), ...this.#rows.values());
  }

  tick(changed = false) {
    const { clock, settings, variant, links } = this;
    const frame = this.#frame();
    const [from, to] = settings.whole ? [0, Infinity] : [clock.time - settings.recent, clock.time];
    const recent = settings.whole ? [frame] : variant.frames.filter(({ start, end }) => end >= from && start <= to);
    const moves = settings.whole ? [] : (variant.trace?.route_changes ?? []).filter(({ time_us: us }) => us / 1e6 >= from && us / 1e6 <= to);
    const only = (path, other) => moves.flatMap((move) => move[path].filter((id) => !move[other].includes(id)));
    const ended = variant.trace && `ended at ${show(variant.frames.at(-1).end, TIME)}`;
    const span = settings.whole ? [0, variant.frames.at(-1)?.end ?? 0] : [clock.time, clock.time];
    this.#faults = faultsBetween(frame ? variant.faults : [], ...span);
    this.#deadlocked = (variant.trace?.deadlock ?? []).filter(({ since_us: us }) => frame && us / 1e6 <= to).map(({ link }) => link);
    const having = (name, frames) => (this.counts.includes(name) ? links.map(({ id }) => id).filter((id) => frames.some((each) => each[name][id])) : []);
    const picture = {
      faults: this.#faults,
      shares: frame ? links.map((link) => settings.share(frame, link)) : [],
      loads: frame?.utilization ?? [],
      dropping: having("drops", recent),
      trimming: having("trims", recent),
      paused: having("paused_us", recent),
      deadlocked: this.#deadlocked,
      left: only("old_path", "new_path"),
      joined: only("new_path", "old_path"),
      chosen: settings.chosen,
      banner: !variant.frames.length ? "no frames yet" : frame ? "" : ended,
    };
    this.pictures.forEach((each) => each.show(picture));
    this.#plots.forEach((plot) => plot.tick(changed));
    this.#rows.forEach((element, id) => element.classList.toggle("chosen", id === settings.chosen));
  }

  #frame() {
    const { frames } = this.variant;
    return this.settings.whole ? this.whole : frames[frameIndex(frames, this.clock.time)];
  }

  #nameDeadlock(rows) {
    // Its cause comes first, though congestion may have paused other links earlier.
    const causes = new Set(this.variant.faults.flatMap(({ links, paused }) => (paused ? links : [])));
    const first = rows.toSorted((a, b) => causes.has(b.link) - causes.has(a.link) || a.since_us - b.since_us).slice(0, MOST_NAMED);
    const names = first.flatMap((each, i) => [i ? ", " : "", plainButton(linkName(each), () => this.choose(this.links[each.link]))]);
    const more = rows.length > MOST_NAMED ? ` and ${show(rows.length - MOST_NAMED)} more` : "";
    const since = largest(rows.map(({ since_us: us }) => us / 1e6));
    const hint = since < FEW_FRAMES * this.variant.frames[0]?.end ? " To watch it spread, lower time_limit." : "";
    const head = html("strong", {}, `Deadlock: ${plural(rows.length, "link")} paused for good by ${show(since, TIME)}. `);
    this.deadlock.replaceChildren(...(rows.length ? [head, ...names, `${more}.${hint}`] : []));
    this.deadlock.hidden = !rows.length;
  }

  #history(link) {
    const paint = (context, x, height) => {
      for (const frame of this.variant.frames) {
        const left = Math.floor(x(frame.start));
        rectangle(context, left, 0, Math.ceil(x(frame.end)) - left, height, heat(this.settings.share(frame, link)));
      }
    };
    return new Plot(this.clock, { height: 13, left: 0, paint });
  }

  #describe(id) {
    const frame = this.#frame();
    if (!frame) return linkName(this.links[id]);
    const fault = this.#faults.has(id) ? [`fault: ${faultWords(this.#faults.get(id))}`] : [];
    const [head, busy] = [[linkName(this.links[id]), ...fault], `${show(frame.utilization[id], SHARE)} busy`];
    if (!this.queues) return [...head, busy].join("\n");
    const queue = `queue: peak ${show(frame.queue_max_bytes[id], BYTES)}, mean ${show(frame.queue_mean_bytes[id], BYTES)}`;
    const counts = [busy, plural(frame.drops[id], "drop"), ...(frame.trims ? [plural(frame.trims[id], "trim")] : [])].join(", ");
    const paused = frame.pauses ? [`paused ${show(pausedShare(frame, id), SHARE)} of the time, ${plural(frame.pauses[id], "new pause")}`] : [];
    return [...head, ...(this.#deadlocked.includes(id) ? ["deadlocked"] : []), queue, counts, ...paused].join("\n");
  }
}

function tierNames({ nodes }) {
  const tiers = [...Map.groupBy(nodes, (node) => node.kind)].toSorted(([, a], [, b]) => b[0].tier - a[0].tier);
  const counts = tiers.map(([kind, own]) => plural(own.length, kind.replace("empty", "empty port")).replace("leafs", "leaves"));
  const { server, rail } = nodes.findLast((node) => node.kind === "host");
  const servers = server === undefined ? "" : ` · ${plural(server + 1, "server")}${rail ? ` on ${rail + 1} rails` : ""}`;
  return `From the top: ${counts.join(", ")}${servers}`;
}

function summarise(metrics, counted) {
  const { completion_us: us, drops, route_changes: changes, status } = metrics;
  // Only a training job has an MFU.
  const steps = Object.entries(metrics).flatMap(([name, mfu]) => {
    const job = mfu !== null && /^job_(.+)_mfu$/.exec(name)?.[1];
    return job ? [`a step of ${job} takes ${show(metrics[`job_${job}_step_us`] / 1e6, TIME, 4)}, at ${show(mfu, SHARE)} MFU`] : [];
  });
  const time = steps.length || us === null ? steps : [`completes in ${show(us / 1e6, TIME)}`];
  const cut = status === "ok" ? [] : [status === "deadlock" ? "deadlocked" : "unfinished"];
  const trims = counted.includes("trims") ? [plural(metrics.trims, "trim")] : [];
  const pauses = counted.includes("pauses") ? [`${plural(metrics.pauses, "pause")}, links paused for ${show(metrics.paused_us / 1e6, TIME)} in all`] : [];
  const timeouts = metrics.timeouts ? [plural(metrics.timeouts, "timeout")] : [];
  const counts = drops === null ? [] : [plural(drops, "drop"), ...trims, ...pauses, ...timeouts, plural(changes, "route change")];
  return [...time, ...cut, ...counts].join(" · ");
}
