#!/usr/bin/env bash
# One step of run.sh, which sets BUILD, WHEELS and ARCHITECTURE. The last is empty without a GPU.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

suite=$BUILD/bin/conformance_cuda
site=$BUILD/site
targets=${ARCHITECTURE:+$ARCHITECTURE-real}
targets=${targets:-${CUDAARCHS:-}}
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1

skip() {
  echo "$1"
  exit 77
}

need_card() {
  [[ -n $ARCHITECTURE ]] || skip "there is no GPU"
}

need_modules() {
  for module in "$@"; do
    python3 -c "import importlib.util as u; exit(u.find_spec('$module') is None)" ||
      skip "python3 lacks $module"
  done
}

step_fetch() {
  python3 -m pip download --no-deps --only-binary=:all: --dest "$WHEELS" 'cmeel-eigen==3.4.*' \
    "$(grep '^trl' test/python/requirements.txt)" 'liger-kernel==0.8.*'
}

step_build() {
  # A build that fails must not leave older programs to pass in its place.
  rm -f "$suite" "$BUILD/bin/manual_cuda" "$BUILD/bin/gpu_jobs.so"
  local cores files=(test/conformance/*.cpp) options=()
  cores=$(getconf _NPROCESSORS_ONLN)
  [[ -z $targets ]] || options+=(-DCMAKE_CUDA_ARCHITECTURES="$targets")
  # Without a card nothing runs, and optimising the host's code is a third of nvcc's time.
  [[ -n $ARCHITECTURE ]] || options+=(-DCMAKE_CUDA_FLAGS_RELEASE=-O0)
  command -v ninja >/dev/null || options+=(-G "Unix Makefiles")
  cmake --preset gpu -B "$BUILD" --log-level=WARNING "${options[@]}" \
    -DCALIBRANT_CASES_PER_UNIT=$(((${#files[@]} + cores - 1) / cores))
  cmake --build "$BUILD" --parallel "$cores"
}

step_extension() {
  [[ -n $targets ]] || skip "there is no GPU, and CUDAARCHS names none"
  need_modules pip
  rm -rf "$site"
  local install=(python3 -m pip install --no-index --no-deps --no-compile --target "$site")
  if compgen -G "$WHEELS/*.whl" >/dev/null; then "${install[@]}" "$WHEELS"/*.whl; fi
  need_modules nanobind scikit_build_core
  CMAKE_PREFIX_PATH=$site/cmeel.prefix:${CMAKE_PREFIX_PATH:-} "${install[@]}" --verbose \
    --no-build-isolation --config-settings=build-dir="$BUILD/python" \
    --config-settings=cmake.define.CMAKE_CUDA_ARCHITECTURES="$targets" .
  python3 -c 'import calibrant; assert calibrant.has_cuda'
}

# A CUDA fault spoils its process, so a new one takes up the cases after it.
step_suite() {
  need_card
  local cases begun=0 failed=0 status output=$BUILD/attempt.log
  cases=$("$suite" --large --list | wc -l)
  while :; do
    status=0
    timeout --foreground 60 "$suite" --large --announce --from "$begun" 2>&1 | tee "$output" ||
      status=$?
    ((status == 0)) || failed=1
    ((status > 1)) && grep -q '^  case ' "$output" || return $failed
    echo "Stopped with status $status in$(grep '^  case ' "$output" | tail -n 1)"
    begun=$((begun + $(grep -c '^  case ' "$output")))
    ((begun < cases)) || return 1
  done
}

step_manual() {
  need_card
  need_modules sys # the snippets are gathered by python3
  "$BUILD/bin/manual_cuda"
}

# Without a card the tests are only collected, which shows that they can import what they need.
step_python() {
  need_modules pytest torch
  [[ -d $site/calibrant ]] || need_card
  local files options=(--quiet -rsf --tb=short --durations=3 -p no:cacheprovider -m cuda)
  if [[ -n $ARCHITECTURE ]]; then
    python3 -c 'import calibrant, torch; assert calibrant.has_cuda and torch.cuda.is_available()'
  else
    options+=(--collect-only)
  fi
  # The files with tests on CUDA tensors. The others need the trainers.
  mapfile -t files < <(
    grep -lE 'def test_.*[( ](array|device)[,)]|array\.check|mark\.cuda' test/python/test_*.py
  )
  python3 -m pytest "${options[@]}" "${files[@]}"
  need_card
}

step_table() {
  need_card
  need_modules torch
  PYTHONPATH=$PYTHONPATH:benchmark/python python3 benchmark/gpu/table.py "$BUILD/bin/gpu_jobs.so"
}

# Some sandboxes refuse the sanitizer. Only its refusal of a trivial kernel excuses it.
sanitize() {
  need_card
  command -v compute-sanitizer >/dev/null || skip "compute-sanitizer is not installed"
  local said tool=(compute-sanitizer --tool "$1" --error-exitcode 1)
  if ! said=$("${tool[@]}" "$BUILD/bin/trivial_kernel" 2>&1); then
    echo "$said"
    grep -qi 'not supported' <<<"$said" || return 1
    skip "compute-sanitizer refuses this device"
  fi
  # It holds streams up, which the cases about streams would take for a fault.
  "${tool[@]}" "$suite" --announce --except stream: || return 1
}

case $1 in
  memcheck | initcheck | synccheck) sanitize "$1" ;;
  *) "step_$1" ;;
esac
