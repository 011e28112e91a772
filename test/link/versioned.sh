#!/usr/bin/env bash
# versioned.sh PROGRAM: each of the library's symbols names its release, so another release in the
# same process cannot take its place.
set -euo pipefail
symbols=$(nm --demangle "$1")
grep --quiet 'calibrant::v[0-9]' <<<"$symbols"
! grep 'calibrant::[^v]\|calibrant::v[^0-9]' <<<"$symbols"
