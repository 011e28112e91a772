#!/usr/bin/env bash
# cards.sh SOURCE_DIRECTORY: which cards the Python package is built for, with a simulated nvidia-smi.
set -euo pipefail
source=$1
# shellcheck source=test/package/common.sh
source "$source/test/package/common.sh"
unset CUDAARCHS
export PATH=$scratch:$PATH
cat >ask.cmake <<END
cmake_minimum_required(VERSION 3.25)
include("$source/cmake/cuda-cards.cmake")
calibrant_cuda_cards(named present)
message("named [\${named}], present [\${present}]")
END

# expect WORDS [CMAKE FLAGS]...
expect() {
  local said
  said=$(cmake "${@:2}" -P ask.cmake 2>&1) || true
  [[ $said == *"$1"* ]] || { echo "wanted '$1', but got: $said" && exit 1; }
}

printf '#!/bin/sh\necho "NVML library version: 550.5"; exit 18\n' >nvidia-smi
chmod +x nvidia-smi
expect 'named [], present []'
CUDAARCHS='80;90' expect 'named [80;90], present []'
CUDAARCHS=80 expect 'named [90-real]' -DCMAKE_CUDA_ARCHITECTURES=90-real
CUDAARCHS=native expect 'CUDAARCHS=90'

printf '#!/bin/sh\necho 9.0; echo 9.0; echo 12.0\n' >nvidia-smi
expect 'named [], present [90;120]'
CUDAARCHS=80 expect 'named [80], present [90;120]'
CUDAARCHS=native expect 'named [90;120]'
