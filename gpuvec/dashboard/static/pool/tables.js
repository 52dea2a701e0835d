// The cards below a pool's timeline: its longest waits with their causes, and its users.
// Both are of the jobs that results count, so that they agree with those.

import { html, plainButton, row } from "../dom.js";
import { show, showLike } from "../units.js";
import { breakdown, idleSentence, mainCause, total } from "./causes.js";
import { isCounted, isWaiting, waitsOf } from "./job.js";

const [MOST_JOBS, MOST_USERS] = [5, 12];

// `columns` are [title, cell of a row], and null for one that this pool does not have.
function table(id, columns, rows) {
  const own = columns.filter(Boolean);
  const lines = rows.map((each) => row("td", own.map(([, cell]) => cell(each))));
  return html("div", { class: "scroll" }, html("table", { id, class: "jobs" }, row("th", own.map(([title]) => title)), lines));
}

const name = (text) => html("span", { class: "name", title: text }, text || "–");
const heading = (title, note) => html("h2", {}, title, note ? html("small", {}, note) : null);

export function longestWaits(variant, warmup, gpus, choose) {
  const { jobs, causes, users, metrics } = variant.trace;
  const waits = jobs.filter((job) => isCounted(job, warmup)).map((job) => [job, total(waitsOf(job))]);
  const longest = waits.filter(([, seconds]) => seconds).sort(([, a], [, b]) => b - a).slice(0, MOST_JOBS).map(([job]) => job);
  const title = heading("Longest waits", warmup ? "after the warm-up" : "");
  if (!longest.length) return [title, html("p", { class: "quiet" }, "No job waited.")];
  const at = showLike(total(waitsOf(longest[0])));
  const columns = [
    ["Job", (job) => plainButton(`job ${job.job}`, () => choose(job))],
    ["wait", (job) => `${isWaiting(job, variant) ? "over " : ""}${at(total(waitsOf(job)))}`],
    ["main cause", (job) => mainCause(waitsOf(job))],
    ["GPUs", (job) => show(job.gpus)],
    users.length ? ["user", (job) => name(job.user)] : null,
    metrics.restarts ? ["restarts", (job) => show(job.restarts)] : null,
    metrics.preemptions ? ["preemptions", (job) => show(job.preemptions)] : null,
    ["status", (job) => job.status.replace("_", " ")],
  ];
  const all = breakdown(causes.filter(({ wait_s }) => wait_s).map(({ cause, wait_s }) => [cause, wait_s]));
  const idle = html("p", {}, idleSentence(causes, (gpus * (metrics.run_s - warmup)) / 3600));
  return [title, table("waits", columns, longest), html("div", { id: "causes" }, html("h3", {}, "What all jobs waited for"), all, idle)];
}

export function usersTable({ trace: { users, metrics } }, warmup) {
  const first = users.toSorted((a, b) => b.waited_max_s - a.waited_max_s).slice(0, MOST_USERS);
  const at = showLike(first[0]?.waited_max_s);
  const columns = [
    ["User", (user) => name(user.user)],
    ["jobs", (user) => show(user.jobs_submitted)],
    metrics.jobs_waiting ? ["never started", (user) => show(user.jobs_waiting)] : null,
    [metrics.jobs_waiting ? "mean wait of the others" : "mean wait", (user) => at(user.wait_mean_s)],
    ["longest", (user) => at(user.waited_max_s)],
    metrics.preemptions ? ["preemptions", (user) => show(user.preemptions)] : null,
  ];
  const notes = [first.length < users.length && `the ${first.length} of ${show(users.length)} with the longest waits`, warmup && "after the warm-up"];
  return [heading("Users", notes.filter(Boolean).join(", ")), table("users", columns, first)];
}
