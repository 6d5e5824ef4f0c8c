# shellcheck shell=bash
# Runs before a page's commands, in its scratch folder.
set -euo pipefail
export PATH=$PWD/build:$PATH OMPI_MCA_rmaps_base_oversubscribe=1 OMP_WAIT_POLICY=passive
# A job that was told to stop may end between the two commands.
trap 'jobs -p | xargs -r kill -KILL || true' EXIT

# A model whose step takes well under a millisecond, for a page that needs many.
# shellcheck disable=SC2034
small=(model.layers=1 model.width=16 model.heads=1 train.seq_len=8 train.batch_size=1 run.threads=1)

# paused_job SETTING...: leaves a job in `out` that has taken a step and is paused.
paused_job() {
  troupe train run.dir=out data.train=book.txt "${small[@]}" train.steps=1e8 train.stop_at=0 "$@" &
  until test -s out/metrics.jsonl; do kill -0 $! && sleep 0.05 || exit; done
  troupe console out pause
}
