#!/usr/bin/env bash
# Submits a sweep as a Slurm job array with a dependent merge. Both jobs run this file again, in another role.
set -euo pipefail

usage() {
  cat << 'TEXT'
Usage: scripts/slurm-sweep.sh --shapes FILE --shards N [OPTION...] [-- TUNE OPTION...]

  --shapes FILE          The suite
  --shards N             How many jobs share it
  --db FILE              The merged database (results/mla.db). Shards and logs go into FILE.shards/
  --gpus N               GPUs for each job (1). 0 tunes on the CPU
  --sbatch OPTION        An option for the shards' sbatch, such as --time=30; may be repeated
  --merge-sbatch OPTION  The same for the merge, which needs no GPU
  --program FILE         mla-tune as the nodes see it (build/mla-tune, or else the one on PATH)
  --wait                 Wait for the merge, and fail unless every shard finished

It prints the ids of the array and of the merge. Submitting again resumes.

Example: scripts/slurm-sweep.sh --shapes shapes/h100.yaml --shards 8 --sbatch --cpus-per-task=8 -- --label nightly
TEXT
}

refuse() {
  echo "slurm-sweep.sh: $1" >&2
  exit "${2:-2}"
}

case ${1:-} in
  --as-shard) # PROGRAM FOLDER SHARDS TUNE OPTION...
    exec "$2" tune --shard "$SLURM_ARRAY_TASK_ID/$4" --db "$3/$SLURM_ARRAY_TASK_ID-of-$4.db" "${@:5}"
    ;;
  --as-merge) # PROGRAM FOLDER SHARDS DATABASE
    # A shard that never got to write is left out here, so that merge can name it.
    found=()
    for file in "$3"/*-of-"$4".db; do
      if [[ -s $file ]]; then found+=("$file"); fi
    done
    ((${#found[@]} > 0)) || refuse "no shard wrote a database; see the logs in $3" 1
    exec "$2" merge --require-complete --db "$5" "${found[@]}"
    ;;
esac

script=$(realpath "${BASH_SOURCE[0]}")
program=$(dirname "$script")/../build/mla-tune
[[ -x $program ]] || program=mla-tune
shapes='' shards='' database=results/mla.db gpus=1
shard_options=() merge_options=()
while (($# > 0)); do
  option=$1
  shift
  case $option in
    --) break ;;
    -h | --help) usage && exit ;;
    --wait) merge_options+=(--wait) && continue ;;
    --*=*) set -- "${option#*=}" "$@" && option=${option%%=*} ;;
  esac
  case $option in
    --shapes) shapes=${1:-} ;;
    --shards) shards=${1:-} ;;
    --db) database=${1:-} ;;
    --gpus) gpus=${1:-} ;;
    --program) program=${1:-} ;;
    --sbatch) shard_options+=("${1:-}") ;;
    --merge-sbatch) merge_options+=("${1:-}") ;;
    *) refuse "unknown option '$option'; those of mla-tune go after --" ;;
  esac
  [[ -n ${1:-} ]] || refuse "$option needs a value"
  shift
done

[[ -n $shapes ]] || refuse "give --shapes FILE; see --help"
[[ $shards =~ ^[1-9][0-9]{0,3}$ ]] || refuse "--shards is '$shards'; give a number from 1 to 9999"
[[ $gpus =~ ^(0|[1-9][0-9]?)$ ]] || refuse "--gpus is '$gpus'; give a number from 0 to 99"
for option in "$@"; do
  case ${option%%=*} in
    --fresh) refuse "with --fresh a requeued shard would start over; use a new --label instead" ;;
    --refine | --holdout) refuse "$option needs the whole table; tune with it on the merged database" ;;
    --shapes | --shard | --db | --devices) refuse "this script sets $option; see --help" ;;
  esac
done
program=$(command -v -- "$program") || refuse "mla-tune was not found; build it, or give --program"
program=$(realpath -- "$program")
command -v sbatch > /dev/null || refuse "sbatch was not found; run this on a Slurm login node" 3

# A mistake in the suite should show now, and not after a night in the queue. Plugins may need a node's GPU.
[[ " $* " == *" --plugin"* ]] || "$program" shapes -- "$shapes" > /dev/null

database=$(realpath -m -- "$database")
folder=$database.shards
[[ $folder != *\\* ]] || refuse "Slurm cannot write logs to a path with a backslash; choose another --db"
mkdir -p "$folder" || exit 3
logs=${folder//%/%%}

# Slurm numbers a job's GPUs from 0.
tune_options=(--shapes "$shapes" "$@")
backend=cpu
if ((gpus > 0)); then
  shard_options=("--gres=gpu:$gpus" "${shard_options[@]}")
  tune_options+=(--devices "0-$((gpus - 1))")
  backend=gpu
fi
[[ " $* " == *" --backend"* ]] || tune_options+=(--backend "$backend")

array=$(sbatch --parsable --job-name=mla-tune --array="0-$((shards - 1))" --nodes=1 --ntasks=1 --requeue \
  --open-mode=append --output="$logs/%a-of-$shards.log" "${shard_options[@]}" \
  "$script" --as-shard "$program" "$folder" "$shards" "${tune_options[@]}") ||
  refuse "Slurm refused the shards. Without GPUs, give --gpus 0" 3
array=${array%%;*} # A cluster's name may follow.
echo "$array"

# After any end of the shards, so that what was measured is merged and the rest is named.
status=0
merge=$(sbatch --parsable --job-name=mla-tune-merge --dependency="afterany:$array" --nodes=1 --ntasks=1 \
  --output="$logs/merge.log" "${merge_options[@]}" \
  "$script" --as-merge "$program" "$folder" "$shards" "$database") || status=$?
if [[ -z $merge ]]; then
  scancel "$array"
  refuse "Slurm refused the merge, so the shards were cancelled; see --merge-sbatch" 3
fi
echo "${merge%%;*}"
((status == 0)) || refuse "the merge failed, or shards are missing; see $folder/merge.log" "$status"
