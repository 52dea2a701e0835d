// What jobs wait for, in words and colours. docs/traces.md defines the causes.

import { html, key } from "../dom.js";
import { SHARE, show, sum } from "../units.js";

// Each has a name, a colour, and what it means.
const CAUSES = {
  gpus: ["GPUs", "#0072b2", "too few were idle, even for it alone"],
  earlier_jobs: ["Jobs ahead", "#9aa5b1", "the idle GPUs were needed by jobs that had waited longer"],
  order: ["Queue order", "#e69f00", "it would have fitted, but the queue order kept the GPUs for others"],
  type: ["GPU type", "#009e73", "enough GPUs were idle only with types that it does not accept"],
  fragmentation: ["Fragmentation", "#cc79a7", "enough GPUs were idle, but not on hosts that it could take"],
  cap: ["User's cap", "#6b4c9a", "its user was at max_gpus or max_jobs"],
  failure: ["Failure", "#c1121f", "a failed host kept GPUs from it"],
  killed: ["Killed runs", "#f0a39d", "their time counts as waiting"],
  maintenance: ["Maintenance", "#8c6d31", "it would have fitted on drained hosts"],
  network: ["Network", "#56b4e9", "its request, its grant, or news of idle GPUs was under way"],
};

// These take pairs of a cause and its seconds.
const byLength = (waits) => waits.toSorted(([, a], [, b]) => b - a);
export const total = (waits) => sum(waits.map(([, seconds]) => seconds));

export function mainCause(waits) {
  return waits.length ? CAUSES[byLength(waits)[0][0]][0] : "–";
}

// The GPU time that waiting jobs needed and did not get. `all` is the pool's, in hours.
export function idleSentence(causes, all) {
  const shares = causes.map(({ cause, idle_gpu_hours: hours }) => [cause, hours / all]);
  if (!(total(shares) >= 0.001)) return ["Under 0.1% of all GPU time stood idle while jobs needed it."];
  const parts = byLength(shares).filter(([, share]) => share >= 0.0005).map(([cause, share]) => `${CAUSES[cause][0]}: ${show(share, SHARE, 2)}.`);
  return [html("b", {}, `${show(total(shares), SHARE, 2)} of all GPU time stood idle while jobs needed it.`), ` ${parts.join(" ")}`];
}

// A bar of their shares, and a line for each. `amount` shows its seconds, if they mean anything.
export function breakdown(waits, amount = null) {
  const [rows, all] = [byLength(waits), total(waits)];
  const share = (seconds) => (seconds / all < 0.001 ? "under 0.1%" : show(seconds / all, SHARE));
  const parts = rows.map(([cause, seconds]) => html("span", { style: { flex: `${(1000 * seconds) / all}`, background: CAUSES[cause][1] } }));
  const lines = rows.map(([cause, seconds]) => {
    const [name, colour, meaning] = CAUSES[cause];
    return html("li", {}, key(colour, `${name}: ${(amount ?? share)(seconds)}`), html("small", {}, meaning));
  });
  return html("div", { class: "causes" }, html("div", { class: "shares", "aria-hidden": true }, parts), html("ul", {}, lines));
}
