#!/usr/bin/env bash
# run.sh BUILD_DIRECTORY TARGET [libFuzzer's flags]. The corpus and any finding stay in the directory.
set -euo pipefail
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
directory=$1 name=$2
corpus=$directory/corpus/$name
mkdir -p "$corpus"
python3 "$here/seeds.py" "$name" "$corpus"
exec "$directory/bin/fuzz_$name" "$corpus" -artifact_prefix="$directory/" -max_len=4096 -timeout=10 \
  -malloc_limit_mb=256 -verbosity=0 -print_funcs=0 -print_final_stats=1 "${@:3}"
