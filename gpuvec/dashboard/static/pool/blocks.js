// Jobs' runs as rectangles. The model does not number a host's GPUs, so each run takes the first free ones.

export function stack(hosts) {
  let total = 0;
  const firsts = hosts.map((host) => (total += host.gpus) - host.gpus);
  return { firsts, total };
}

// Each block is {run, job, start, end, gpu, gpus}, with `gpu` counted over the whole pool.
export function blocksOf(trace, hosts) {
  const { firsts } = stack(hosts);
  const jobs = new Map(trace.jobs.map((job) => [job.job, job]));
  const freeAt = hosts.map((host) => new Float64Array(host.gpus));
  const blocks = [];
  for (const run of trace.runs) {
    const [start, end] = [run.start_s, run.end_s ?? trace.frames.at(-1).end];
    let block = null;
    for (const slot of slotsFor(freeAt[run.host], run.gpus, start)) {
      const gpu = firsts[run.host] + slot;
      freeAt[run.host][slot] = end;
      if (block && block.gpu + block.gpus === gpu) block.gpus++;
      else blocks.push((block = { run, job: jobs.get(run.job), start, end, gpu, gpus: 1 }));
    }
  }
  return blocks;
}

// Neighbours, if there are that many, so that the run is one block.
function slotsFor(freeAt, count, time) {
  const free = [...freeAt.keys()].filter((slot) => freeAt[slot] <= time);
  const first = Math.max(free.findIndex((slot, i) => free[i + count - 1] === slot + count - 1), 0);
  return free.slice(first, first + count);
}
