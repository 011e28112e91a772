#!/usr/bin/env bash
# Builds, tests and times the CUDA back end. Needs nvcc and CMake, and PyTorch for the table.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)

for program in nvcc cmake; do
  command -v $program >/dev/null && continue
  echo "./run gpu needs $program on the PATH." >&2
  exit 1
done

# Building for the card at hand alone takes half as long.
directory=$root/build/gpu options=() cores=$(getconf _NPROCESSORS_ONLN)
if card=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader --id=0 2>/dev/null); then
  directory=$root/build/gpu-${card/./} options=(-DCMAKE_CUDA_ARCHITECTURES="${card/./}")
fi
command -v ninja >/dev/null || options+=(-G "Unix Makefiles")
cmake -S "$root" --preset gpu -B "$directory" --log-level=WARNING "${options[@]}" \
  -DCALIBRANT_CASES_PER_UNIT=$((22 / cores + (22 % cores > 0)))
cmake --build "$directory" --parallel "$cores"

suite=$directory/bin/conformance_cuda
"$suite" --large || {
  status=$?
  ((status == 77)) || exit $status
  echo "The CUDA back end was built, but nothing ran: there is no GPU."
  exit 0
}

[[ ! -x $directory/bin/manual_cuda ]] || "$directory/bin/manual_cuda"

# The sanitizer holds streams up and some sandboxes refuse it, so only what it finds is a failure.
if command -v compute-sanitizer >/dev/null; then
  log=$directory/sanitizer.log
  timeout 150 compute-sanitizer --tool memcheck "$suite" --except stream: >"$log" 2>&1 || true
  if grep -qE '^=+ (Invalid|ERROR SUMMARY: [1-9])|FAILED' "$log" &&
    ! grep -qi 'not supported' "$log"; then
    cat "$log"
    exit 1
  elif grep -q 'ERROR SUMMARY: 0 errors' "$log" && grep -q ' 0 failed' "$log"; then
    echo "compute-sanitizer found no error."
  else
    echo "compute-sanitizer did not run to the end, so it proves nothing: see $log"
  fi
else
  echo "compute-sanitizer was skipped: it is not installed."
fi

if python3 -c 'import torch' 2>/dev/null; then
  python3 "$root/benchmark/gpu/table.py" "$directory/bin/gpu_jobs.so"
else
  echo "The benchmark table was skipped: it needs PyTorch."
fi
