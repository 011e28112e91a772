#!/usr/bin/env bash
# before_cpp20.sh COMPILER HEADER...: in C++17 each stops with the one sentence, and before any of
# the library's code, on which Clang would report first.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Empty stand-ins for other libraries' headers, since reading those would be most of the time.
grep -rh '^#include <' calibrant | cut -d '<' -f 2 | cut -d '>' -f 1 | grep -v ^calibrant/ | sort -u |
  while read -r other; do mkdir -p "$(dirname "$scratch/$other")" && : >"$scratch/$other"; done

for header in "${@:2}"; do
  code=$("$1" -std=c++17 -E -w -I. -I"$scratch" -xc++ "$header" 2>"$scratch/said") || true
  errors=$(grep 'error: ' "$scratch/said") || true
  if [[ $errors != *"calibrant needs C++20"* || $errors == *$'\n'* ||
    ${code%%calibrant/config.hpp*} == *namespace* ]]; then
    printf '%s must include config.hpp before any code. The compiler said:\n%s\n' "$header" "$errors"
    exit 1
  fi
done
