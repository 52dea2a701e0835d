// One router's network at the playhead, and its links over the whole run.

import { html, key, plainButton } from "../dom.js";
import { frameIndex } from "../plot.js";
import { BYTES, SHARE, TIME, largest, plural, show, showLike } from "../units.js";
import { congestionDrops, faultDrops, faultWords, faultsBetween, linkName, losesChunks, pausedShare, wholeRun } from "./links.js";
import { Matrix } from "./matrix.js";
import { Ports } from "./ports.js";
import { Servers } from "./servers.js";
import { Weathermap } from "./weathermap.js";

const [MOST_NAMED, FEW_FRAMES] = [12, 4];

export class Panel {
  #faults = new Map();
  #deadlocked = [];
  #drawn = null;

  // `settings` is the view's: {chosen, colour, share, whole, recent, group}.
  constructor(network, { meshes, groups }, clock, variant, settings, choose) {
    Object.assign(this, { network, links: network.links, clock, settings, choose });
    const describe = ({ id }) => this.#describe(id);
    const map = network.vast ? [] : [new Weathermap(network, choose, describe)];
    const rest = [...meshes.map((mesh) => new Matrix(mesh, choose, describe)), ...(groups.length ? [new Servers(groups, choose, describe)] : [])];
    this.pictures = [...map, ...rest];
    this.ports = new Ports(network, clock, settings, choose);
    this.summary = html("small");
    this.banner = html("div", { class: "banner", hidden: "" });
    this.deadlock = html("p", { class: "deadlock", hidden: "" });
    const title = html("h3", {}, key(variant.colour, variant.label), this.summary);
    const tiers = network.crowded ? html("div", { class: "tiers quiet" }, network.description) : null;
    const elements = (pictures) => pictures.map(({ element }) => element);
    this.element = html("section", { class: "card panel" }, title, elements(map), tiers, elements(rest), this.deadlock, this.ports.element, this.banner);
  }

  show(variant) {
    if (variant.frames !== this.frames) {
      [this.frames, this.whole] = [variant.frames, wholeRun(variant.frames, this.network)];
      this.ports.show(variant.frames, this.whole, losesChunks(variant));
    }
    [this.variant, this.#drawn] = [variant, null];
    this.summary.textContent = variant.trace ? summarise(variant, this.network) : variant.cut ? "cut short, so it has no results" : "";
    this.#nameDeadlock(variant.trace?.deadlock ?? []);
  }

  tick() {
    const { clock, settings, variant, links } = this;
    const frame = this.#frame();
    const end = variant.frames.at(-1)?.end ?? 0;
    const [from, to] = settings.whole ? [0, Infinity] : [clock.time - settings.recent, clock.time];
    const recent = settings.whole ? [frame] : variant.frames.filter((each) => each.end >= from && each.start <= to);
    const moves = settings.whole ? [] : (variant.trace?.route_changes ?? []).filter(({ time_us: us }) => us / 1e6 >= from && us / 1e6 <= to);
    const span = settings.whole ? [0, end] : [clock.time, clock.time];
    this.#faults = faultsBetween(frame ? variant.faults : [], ...span);
    this.#deadlocked = (variant.trace?.deadlock ?? []).filter(({ since_us: us }) => frame && us / 1e6 <= to).map(({ link }) => link);
    this.ports.tick();

    // Most moves of the playhead stay within a frame, and a large network is slow to draw.
    const marks = this.network.queues ? [recent[0]?.start, recent.length, moves[0]?.time_us, moves.length] : [];
    const choices = [settings.chosen, settings.colour, settings.whole, settings.group?.name];
    const drawn = JSON.stringify([choices, frame?.start, marks, [...this.#faults], this.#deadlocked.length]);
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    const only = (path, other) => moves.flatMap((move) => move[path].filter((id) => !move[other].includes(id)));
    const having = (present, count) => (present ? links.map(({ id }) => id).filter((id) => recent.some((each) => count(each, id))) : []);
    const picture = {
      faults: this.#faults,
      shares: frame ? links.map((link) => settings.share(frame, link)) : [],
      loads: frame?.utilization ?? [],
      dropping: having(this.network.queues, congestionDrops),
      losing: having(losesChunks(variant), (each, id) => each.fault_drops[id]),
      trimming: having(this.network.trims, (each, id) => each.trims[id]),
      paused: having(this.network.pfc, (each, id) => each.paused_us[id]),
      deadlocked: this.#deadlocked,
      left: only("old_path", "new_path"),
      joined: only("new_path", "old_path"),
      chosen: settings.chosen,
      group: settings.group,
    };
    this.pictures.forEach((each) => each.show(picture));
    const ending = variant.trace ? "ended" : variant.cut ? "cut short" : "so far ends";
    this.banner.textContent = end ? `${ending} at ${show(end, TIME)}` : variant.cut ? "stopped before it began" : "no frames yet";
    this.banner.hidden = Boolean(frame && end);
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

  #describe(id) {
    const frame = this.#frame();
    if (!frame) return linkName(this.links[id]);
    const fault = this.#faults.has(id) ? [`fault: ${faultWords(this.#faults.get(id))}`] : [];
    const [head, busy] = [[linkName(this.links[id]), ...fault], `${show(frame.utilization[id], SHARE)} busy`];
    if (!this.network.queues) return [...head, busy].join("\n");
    const queue = `queue: peak ${show(frame.queue_max_bytes[id], BYTES)}, mean ${show(frame.queue_mean_bytes[id], BYTES)}`;
    const drops = dropWords(frame.drops[id], losesChunks(this.variant) ? frame.fault_drops[id] : null);
    const counts = [busy, drops, ...(frame.trims ? [plural(frame.trims[id], "trim")] : [])].join(", ");
    const paused = frame.pauses ? [`paused ${show(pausedShare(frame, id), SHARE)} of the time, ${plural(frame.pauses[id], "new pause")}`] : [];
    return [...head, ...(this.#deadlocked.includes(id) ? ["deadlocked"] : []), queue, counts, ...paused].join("\n");
  }
}

function dropWords(drops, byFaults) {
  return plural(drops, "drop") + (drops && byFaults !== null ? ` (${show(drops - byFaults)} by congestion, ${show(byFaults)} by faults)` : "");
}

function summarise(variant, { trims, pfc }) {
  const { metrics } = variant.trace;
  const { completion_us: us, drops, route_changes: changes, status } = metrics;
  const inUnit = showLike(variant.frames.at(-1).end, TIME, 4);
  const long = (micros) => inUnit(micros / 1e6);
  // Only a training job has an MFU.
  const steps = Object.entries(metrics).flatMap(([name, mfu]) => {
    const job = mfu !== null && /^job_(.+)_mfu$/.exec(name)?.[1];
    return job ? [`a step of ${job} takes ${long(metrics[`job_${job}_step_us`])}, at ${show(mfu, SHARE)} MFU`] : [];
  });
  const time = steps.length || us === null ? steps : [`completes in ${long(us)}`];
  const cut = status === "ok" ? [] : [status === "deadlock" ? "deadlocked" : "unfinished"];
  const counts = drops === null ? [] : [
    dropWords(drops, losesChunks(variant) ? faultDrops(variant) : null),
    trims && plural(metrics.trims, "trim"),
    pfc && `${plural(metrics.pauses, "pause")}, links paused for ${long(metrics.paused_us)} in all`,
    metrics.timeouts && plural(metrics.timeouts, "timeout"),
    plural(changes, "route change"),
  ];
  return [...time, ...cut, ...counts.filter(Boolean)].join(" · ");
}
