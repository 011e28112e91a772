# shellcheck shell=bash
# `need PACKAGE...` makes sure of programs and libraries, named as Debian names them.

has_header() {
  local prefix prefixes
  IFS=: read -ra prefixes <<<"${CMAKE_PREFIX_PATH:-}:${CONDA_PREFIX:-}:/usr:/usr/local:/opt/homebrew"
  for prefix in "${prefixes[@]}"; do
    [[ -n $prefix && -e $prefix/include/$1 ]] && return
  done
}

has_program() {
  command -v "$1" >/dev/null
}

# A copy from anywhere will do, so this looks for the thing itself.
has_package() {
  case $1 in
    g++) has_program "${CXX:-c++}" ;;
    ninja-build) has_program ninja ;;
    cmake | git | python3) has_program "$1" ;;
    python3-venv) python3 -c 'import ensurepip' 2>/dev/null ;;
    python3-dev) python3 -c 'import os, sys, sysconfig as s; sys.exit(not os.path.exists(s.get_path("include") + "/Python.h"))' ;;
    libopenmpi-dev) has_program mpicxx ;;
    pkgconf) has_program pkg-config ;;
    catch2) has_header catch2 ;;
    libbenchmark-dev) has_header benchmark/benchmark.h ;;
    libeigen3-dev) has_header eigen3 ;;
    libxtensor-dev) has_header xtensor ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    *) [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$1" 2>&1) == installed ]] ;;
  esac
}

# The directory of PyTorch in a virtual environment, or nothing. It holds a whole libtorch.
libtorch_in() {
  compgen -G "$1/lib/python*/site-packages/torch" | tail -n 1 || true
}

# Runs a command, and shows what it said only if it fails.
quietly() {
  local said
  said=$("$@" 2>&1) || {
    echo "$said" >&2
    return 1
  }
}

need() {
  local package missing=() as_root=(env DEBIAN_FRONTEND=noninteractive)
  for package in "$@"; do
    has_package "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  if ! has_program apt-get || ! has_program "${as_root[0]}"; then
    echo "Please install these, or what your system calls them: ${missing[*]}"
    echo "If they are in a place of their own, add it to CMAKE_PREFIX_PATH."
    return 1
  fi
  echo "Installing with apt-get: ${missing[*]}"
  quietly "${as_root[@]}" apt-get update -qq
  quietly "${as_root[@]}" apt-get install -qq --yes --no-install-recommends "${missing[@]}"
} >&2 </dev/null
