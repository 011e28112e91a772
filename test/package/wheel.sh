#!/usr/bin/env bash
# wheel.sh BUILD_DIRECTORY: installs the package into an empty environment, from the wheel that
# `./run test all` built and then from a git URL. Each time its command must run outside the checkout.
set -euo pipefail
build=$1 source=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=test/package/common.sh
source "$source/test/package/common.sh"
unset PYTHONPATH
uv=$build/venv/bin/uv
cp "$source/examples/data/rollouts.jsonl" judged.jsonl
printf '{"group": "a", "reward": %s}\n' 1 0 >two.jsonl

run_command() {
  expect_version "$(empty/bin/calibrant --version)" "$source"
  empty/bin/calibrant advantages --recipe rloo two.jsonl | empty/bin/python -c '
import json, sys
assert [json.loads(line)["advantage"] for line in sys.stdin] == [1, -1]'
  # The page has plots, and so needs the package's dependencies.
  empty/bin/calibrant audit judged.jsonl --judge teacher --html "$1.html" >/dev/null
  grep --quiet '<svg' "$1.html"
  echo "The command runs when it is installed from $1."
}

"$uv" venv --quiet --python "$build/venv/bin/python" empty
"$uv" pip install --quiet --python empty/bin/python "$build"/dist/*.whl
run_command wheel

"$uv" pip uninstall --quiet --python empty/bin/python calibrant
copy_library "$source"
launcher="$source/test/package/reuse_object.sh;$build/python"
cuda=$(sed -n 's/^CALIBRANT_PYTHON_CUDA:BOOL=//p' "$build/python/CMakeCache.txt")
"$build/venv/bin/pip" --python empty/bin/python install --quiet --disable-pip-version-check \
  --config-settings=cmake.define.CMAKE_{CXX,CUDA}_COMPILER_LAUNCHER="$launcher" \
  --config-settings=cmake.define.CALIBRANT_PYTHON_CUDA="$cuda" "git+file://$scratch/library"
run_command git
