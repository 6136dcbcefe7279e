#!/usr/bin/env bash
# Lends a node to a Dal Segno cluster until its queue is empty. Export DALSEGNO_URL, DALSEGNO_TOKEN,
# DALSEGNO_BROKER_URL, the AWS_* keys and any NCCL_* settings, then: sbatch worker.sbatch
#SBATCH --job-name=dalsegno-worker
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --time=24:00:00
# Five minutes before the limit the worker alone gets SIGUSR1. Its runs save and queue again, spending no retry.
#SBATCH --signal=B:USR1@300
set -euo pipefail

export DALSEGNO_HOME="${SLURM_TMPDIR:-/tmp}/dalsegno-$USER" # on the node's own disk
exec dalsegno worker --name "$SLURMD_NODENAME-$SLURM_JOB_ID" --idle-exit 600
