#!/usr/bin/env bash
# From the repository's root, with the environment active:  sbatch pretrain/slurm.sh --shards S --graph G --out RUN
# A pre-empted job is queued again, and resumes. Add your site's partition and account.
#SBATCH --nodes=4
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

# --max-minutes saves and exits a quarter of an hour before the time limit above.
srun --kill-on-bad-exit=1 torchrun --nnodes "$SLURM_NNODES" --nproc-per-node "${SLURM_GPUS_ON_NODE:-1}" \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" \
  --rdzv-endpoint "$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p):${MASTER_PORT:-29500}" \
  pretrain/run.py --config pretrain/roberta-large-cluster.yaml --max-minutes 1425 "$@"
