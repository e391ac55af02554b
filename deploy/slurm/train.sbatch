#!/bin/bash
# Runs a training command with one Caboose daemon on each node:
#
#     sbatch --nodes=2 --ntasks-per-node=8 --gpus-per-node=8 train.sbatch python train.py
#
# `caboose` must be on the PATH, and the log directory on a file system that the nodes share.
#
#SBATCH --job-name=train
# SIGTERM to the tasks a minute before the time limit, so that trainers can save.
#SBATCH --signal=TERM@60

set -u
: "${1:?give the training command, as in: sbatch train.sbatch python train.py}"

export CABOOSE_LOGDIR=${CABOOSE_LOGDIR:-$PWD/runs}
# A requeued job keeps its id, and so continues its run. Each task of an array has a run of its own.
name=${CABOOSE_RUN:-$SLURM_JOB_NAME-${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}
export CABOOSE_RUN=$name${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
# On each node's own disk, and apart from other jobs' daemons, which see other GPUs.
scratch=/var/tmp/caboose-$UID/slurm-$SLURM_JOB_ID
export CABOOSE_SPOOL=$scratch/spool CABOOSE_CACHE_DIR=$scratch/cache CABOOSE_RUNTIME_DIR=$scratch/run
# With an address, trainers start no daemon of their own, which SLURM would kill with their step.
export CABOOSE_ADDRESS=ipc://$scratch/ingest.sock

# SLURM signals every process at once. Each shell here must outlive the programs that it waits for.
outlive_signals() { trap : TERM; }

train() {
  outlive_signals
  srun --overlap "$@" >&3
}

# Serves this node until its input closes.
# shellcheck disable=SC2329 # srun calls it
serve() {
  outlive_signals
  (umask 077 && mkdir -p "$1")
  caboose serve &
  local daemon=$!
  while read -r -t 1 || (($? > 128)); do
    # A daemon leaves soon after SLURM's SIGTERM, and trainers may go on for much longer.
    if ! kill -0 "$daemon" 2>/dev/null && { wait "$daemon" || (($? > 128)); }; then
      caboose serve &
      daemon=$!
    fi
  done
  kill "$daemon" 2>/dev/null
  until wait; do :; done
  # The last daemon may have left before the trainers did.
  caboose sync && rm -rf "$CABOOSE_CACHE_DIR" "$CABOOSE_RUNTIME_DIR" &&
    find "$1" -depth -type d -empty -delete
}

# The daemons have a step of their own, so they survive whatever ends the training step. Nothing goes
# through the pipe: srun passes its closing on to every node, and so tells them that training is over.
outlive_signals
exec 3>&1
train "$@" | srun --overlap --input=all --kill-on-bad-exit=0 --wait=0 \
  --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 \
  bash -c "$(declare -f outlive_signals serve); serve \"\$1\"" caboose "$scratch"
exit "${PIPESTATUS[0]}"
