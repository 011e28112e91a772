#!/usr/bin/env bash
# alone.sh COMPILER EIGEN_DIRECTORY HEADER...: each compiles with no other of the library before it.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
compile=("$1" -std=c++20 -w -I. -I"$2")

# Precompiled, since reading them again would be most of the time.
printf '#include <%s>\n' algorithm cmath memory string thread vector >"$scratch/usual.hpp"
"${compile[@]}" -xc++-header "$scratch/usual.hpp" -o "$scratch/usual.hpp.gch"
"${compile[@]}" -fsyntax-only -include "$scratch/usual.hpp" -xc++ "${@:3}"
