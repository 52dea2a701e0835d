#!/usr/bin/env bash
# One sweep as a Slurm array, with a shard and a GPU for each task. It takes the sweep's arguments:
#
#   sbatch --array=0-15 scripts/sweep.slurm congested --seeds 100000 --router both --out results/big
#
# To finish what was cut short, submit the same line again, or only some of its tasks, as with
# --array=3,7. See docs/sweeps.md.
#
#SBATCH --job-name=gpuvec-sweep
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=01:00:00
#SBATCH --requeue
set -euo pipefail

# Slurm runs a copy of this file, so the checkout is found from where the job was submitted.
gpuvec=${GPUVEC:-$(command -v gpuvec || echo "${SLURM_SUBMIT_DIR:-.}/scripts/gpuvec")}
task=${SLURM_ARRAY_TASK_ID:?submit this file with sbatch}

out=. previous=
for word in "$@"; do
  if [[ $previous == --out ]]; then out=$word; elif [[ $word == --out=* ]]; then out=${word#*=}; fi
  previous=$word
done

fail() {
  echo "error: $*" >&2
  exit 2
}

# Slurm describes only this submission. If that is a part of an earlier array, the folder knows
# the size of the whole.
first=$SLURM_ARRAY_TASK_MIN step=${SLURM_ARRAY_TASK_STEP:-1} count=$SLURM_ARRAY_TASK_COUNT
last=${SLURM_ARRAY_TASK_MAX:-$((first + (count - 1) * step))}
earlier=$(sed -n 's/^ "shards": \([0-9]*\).*/\1/p' "$out/_manifest.json" 2>/dev/null || true)
shards=${GPUVEC_SHARDS:-$((${earlier:-0} > count ? earlier : count))}
[[ $shards =~ ^[1-9][0-9]*$ ]] ||
  fail "GPUVEC_SHARDS is '$shards'; set it to the number of shards, as in 16"

# The remainder gives a task the same shard in any submission, in an array from 0 or from 1.
shard=$((task % shards))
if ((count < shards)); then
  ((last <= shards && last - first < shards)) ||
    fail "tasks $first to $last are not among the $shards shards of $out; number them from 0 to $((shards - 1))"
  [[ -n ${GPUVEC_SHARDS:-} ]] ||
    echo "This array is $count of the $shards shards of $out. To divide it anew, set GPUVEC_SHARDS." >&2
elif ((count > shards)); then
  fail "the array has $count tasks, and GPUVEC_SHARDS is $shards; unset it, or submit fewer"
elif ((last - first != (count - 1) * step || (count == 1 && task > 1))); then
  fail "task $task seems to be of a larger array, of which $out says nothing; submit the whole" \
    "array, as in --array=0-15, or set GPUVEC_SHARDS to its size"
elif ((step > 1)); then
  shard=$(((task - first) / step))
fi
exec "$gpuvec" sweep "$@" --shard "$shard/$shards"
