#!/usr/bin/env bash
# The trainer alone, with no service: sbatch train.sbatch run.yaml OUT
# OUT must be on a file system that all nodes share. The job requeues itself until the run is finished.
#SBATCH --job-name=dalsegno-train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the limit every rank gets SIGUSR1; they save together and exit with status 75.
#SBATCH --signal=USR1@300
set -u

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export DALSEGNO_CACHE_DIR="${SLURM_TMPDIR:-/tmp}/dalsegno-$USER"

srun --kill-on-bad-exit=0 --wait=120 dalsegno train "$1" --out "$2"
status=$?
if [ "$status" = 75 ]; then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
