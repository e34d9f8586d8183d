#!/usr/bin/env bash
# From the repository's root, with the environment active:  sbatch finetune/slurm.sh --config finetune/figer.yaml --init RUN --train F --dev F --test F --out MODEL
# A pre-empted job is queued again, and resumes. Add your site's partition and account.
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

# Compilers' caches race on a shared file system, so each node keeps its own.
export TRITON_CACHE_DIR="${TMPDIR:-/tmp}/triton-$SLURM_JOB_ID"
export TORCHINDUCTOR_CACHE_DIR="${TMPDIR:-/tmp}/inductor-$SLURM_JOB_ID"

# From Slurm 22.05 to early 23.11, srun does not inherit --cpus-per-task, and would give a node's ranks one CPU in all.
export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
export MASTER_ADDR MASTER_PORT="${MASTER_PORT:-29500}"

# A flag may not be repeated, so this gives way to yours. It saves a quarter of an hour before the time limit.
[[ " $* " == *" --max"[-_]"minutes"[\ =]* ]] || set -- --max-minutes 1425 "$@"

# The single quotes let each node fill in its own rank.
srun --kill-on-bad-exit=1 bash -c 'exec torchrun --nnodes "$SLURM_NNODES" --node-rank "$SLURM_NODEID" \
  --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" --master-addr "$MASTER_ADDR" --master-port "$MASTER_PORT" "$@"' \
  torchrun finetune/run.py "$@"
