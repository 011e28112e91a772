#!/usr/bin/env bash
# reuse_object.sh BUILD_DIRECTORY COMPILER ARGUMENT...: a compiler launcher that saves minutes.
# The compiler only finds the unit's headers. The object comes from an earlier build of the same
# sources.
set -euo pipefail
built=$1 command=() previous=
for argument in "${@:2}"; do
  [[ $previous != -o ]] || object=$argument
  previous=$argument
  [[ $argument == -c ]] || command+=("${argument/#-MD/-M}")
done
"${command[@]}"
# The middle of the path can lead into a temporary environment.
cp "$(find "$built/${object%%.dir/*}.dir" -name "${object##*/}")" "$object"
