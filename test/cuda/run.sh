#!/usr/bin/env bash
# Runs the steps of step.sh, each with a time limit and a log, and sums them up.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=${here%/test/cuda}

usage() {
  cat <<'END'
usage: ./run gpu [STEP]...    those steps, or all. A failure does not stop the later ones
       ./run gpu test         build extension suite manual python
       ./run gpu measure      build extension table memcheck initcheck synccheck
       ./run gpu case NAME    the conformance cases whose names start with NAME, after a build
       ./run gpu fetch        Eigen's, TRL's and Liger's wheels, to take to a machine with no network
It needs nvcc and CMake. The extension needs pip, nanobind and scikit-build-core. The Python tests
need PyTorch, pytest, SciPy and pandas, and one takes all the card's free memory. TRL's rows of the
table need transformers. With no card it only builds.
The environment may set:
  WHEELS     where the wheels are kept; by default build/wheels, which git ignores, so send it too
  LOGS       where each step's log is written as it runs; by default beside the build
  WITHIN     seconds by which all must be over, if the machine cuts commands short
  CUDAARCHS  what to build for if there is no card
END
}

cores=$(getconf _NPROCESSORS_ONLN)
build_seconds=$((240 + 4800 / cores))
declare -A limit=([build]=$build_seconds [extension]=$build_seconds [suite]=150 [manual]=30
  [python]=300 [table]=300 [memcheck]=180 [initcheck]=180 [synccheck]=180)
# The seconds that a step gets to end, once its time is up.
grace=5
# The steps of one round run side by side. The Python tests fill the card, and the table times it.
rounds=("build extension" "suite manual" python table "memcheck initcheck synccheck")

WHEELS=$(realpath --canonicalize-missing "${WHEELS:-$root/build/wheels}")
export WHEELS ARCHITECTURE='' BUILD=$root/build/gpu
card="No GPU"
if found=$(nvidia-smi --query-gpu=compute_cap,name --format=csv,noheader --id=0 2>/dev/null); then
  card=${found#*, } ARCHITECTURE=${found%%,*}
  ARCHITECTURE=${ARCHITECTURE/./}
  BUILD+=-$ARCHITECTURE
fi

case ${1:-} in
  fetch) exec "$here/step.sh" fetch ;;
  case) exec "$BUILD/bin/conformance_cuda" --large --announce --only "${2:?$(usage)}" ;;
  test) set -- build extension suite manual python "${@:2}" ;;
  measure) set -- build extension table memcheck initcheck synccheck "${@:2}" ;;
  -h | --help) usage && exit ;;
esac
for step in "$@"; do
  [[ -n ${limit[$step]:-} ]] || { usage >&2 && exit 2; }
done
wanted=" ${*:-${rounds[*]}} "

logs=${LOGS:-$BUILD/logs} summary=() failed=0
mkdir -p "$logs" "$BUILD"
declare -A process
trap 'kill "${process[@]}" 2>/dev/null; exit 130' INT TERM

# report STEP STATUS
report() {
  local log=$logs/$1.log outcome
  case $2 in
    0) outcome=passed ;;
    77) outcome="skipped: $(tail -n 1 "$log")" ;;
    124 | 137) outcome="FAILED: killed, or not done in ${limit[$1]} s" ;;
    *) outcome="FAILED with status $2" ;;
  esac
  if [[ $outcome == FAILED* ]]; then
    failed=1
    grep -v '^  case ' "$log" | tail -n 40 || true
  elif [[ $1 == table && $outcome == passed ]]; then
    cat "$log"
  elif [[ $outcome == passed ]]; then
    outcome+=$(grep -E '^[0-9]+ passed' "$log" | tail -n 1 | sed 's/^/: /' || true)
  fi
  summary+=("$(printf '%-10s by %4d s  %s' "$1" "$SECONDS" "$outcome")")
  echo "${summary[-1]}"
}

for round in "${rounds[@]}"; do
  process=()
  for step in $round; do
    [[ $wanted == *" $step "* ]] || continue
    left=$((${WITHIN:-86400} - grace - SECONDS))
    # To timeout, 0 is no limit.
    ((left >= ${limit[$step]})) || limit[$step]=$((left > 1 ? left : 1))
    # Interrupted, pytest still reports its failures so far, and Python says where it was.
    timeout --signal=INT --kill-after=$grace "${limit[$step]}" "$here/step.sh" "$step" \
      >"$logs/$step.log" 2>&1 &
    process[$step]=$!
  done
  for step in $round; do
    [[ -n ${process[$step]:-} ]] || continue
    status=0
    wait "${process[$step]}" || status=$?
    report "$step" $status
  done
done

printf '\n%s; the logs are in %s\n' "$card" "$logs"
printf '%s\n' "${summary[@]}"
[[ -n $ARCHITECTURE ]] || echo "Nothing ran: there is no GPU."
exit $failed
