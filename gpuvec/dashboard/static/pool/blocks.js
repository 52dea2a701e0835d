// Jobs' runs as rectangles. The model does not number a host's GPUs, so each run takes room that is free.

const PARTS = 7000; // of a shared GPU

// Each block is {run, job, start, end, gpu, gpus}, with `gpu` counted over the whole pool.
export function blocksOf(trace, { hosts, firsts }) {
  const jobs = new Map(trace.jobs.map((job) => [job.job, job]));
  const pool = hosts.map((host) => Array.from({ length: host.gpus }, () => new Gpu()));
  const blocks = [];
  for (const run of trace.runs) {
    const [start, end, gpus] = [run.start_s, run.end_s ?? trace.frames.at(-1).end, pool[run.host]];
    let [lacking, reached] = [Math.round(run.gpus * PARTS), null];
    for (const slot of slotsFor(gpus.map((gpu) => gpu.leftAt(start)), lacking)) {
      for (const { from, to } of gpus[slot].take(lacking, end)) {
        const [top, size] = [slot * PARTS + from, (to - from) / PARTS];
        if (top === reached) blocks.at(-1).gpus += size;
        else blocks.push({ run, job: jobs.get(run.job), start, end, gpu: firsts[run.host] + top / PARTS, gpus: size });
        [lacking, reached] = [lacking - (to - from), slot * PARTS + to];
      }
      if (!lacking) break;
    }
  }
  return blocks;
}

class Gpu {
  #pieces = []; // those in use, in order: {from, to, end}

  leftAt(time) {
    this.#pieces = this.#pieces.filter(({ end }) => end > time);
    return this.#pieces.reduce((left, { from, to }) => left - (to - from), PARTS);
  }

  // Up to so many parts, in one piece if there is a gap for it.
  take(parts, end) {
    const gaps = [...this.#pieces, { from: PARTS }].map((next, i) => ({ from: this.#pieces[i - 1]?.to ?? 0, to: next.from }));
    const [whole, taken] = [gaps.find(({ from, to }) => to - from >= parts), []];
    for (const { from, to } of whole ? [whole] : gaps) {
      const size = Math.min(to - from, parts);
      if (size) taken.push({ from, to: from + size, end });
      parts -= size;
    }
    this.#pieces = [...this.#pieces, ...taken].sort((a, b) => a.from - b.from);
    return taken;
  }
}

// A host's GPUs, best first. A share joins the fullest that has room, as it does in the model.
// Whole GPUs are neighbours, if there are that many, so that the run is one block.
function slotsFor(left, parts) {
  const suit = [...left.keys()].filter((slot) => left[slot] >= Math.min(parts, PARTS));
  const count = Math.ceil(parts / PARTS);
  const first = Math.max(suit.findIndex((slot, i) => suit[i + count - 1] === slot + count - 1), 0);
  return new Set([...suit.slice(first).sort((a, b) => left[a] - left[b]), ...left.keys()]);
}
