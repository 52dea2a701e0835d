#!/usr/bin/env bash
# One sweep as a Slurm array, with a shard and a GPU for each task. It takes the sweep's arguments:
#
#   sbatch --array=0-15 scripts/sweep.slurm congested --seeds 100000 --router both --out results/big
#
# Submit the same line again to finish whatever was cut short. See docs/sweeps.md.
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
shard=$(((task - SLURM_ARRAY_TASK_MIN) / ${SLURM_ARRAY_TASK_STEP:-1}))
exec "$gpuvec" sweep "$@" --shard "$shard/$SLURM_ARRAY_TASK_COUNT"
