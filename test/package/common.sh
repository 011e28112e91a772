# shellcheck shell=bash
# What the checks of packages share. It moves to an empty directory outside the checkout.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

# Makes `library`, a git repository. A copy, so that a check needs no checkout and sees uncommitted
# work.
copy_library() {
  mkdir library
  # Tests that run meanwhile make and rename files in __pycache__.
  tar -cf - -C "$1" --exclude __pycache__ CMakeLists.txt LICENSE README.md conanfile.py \
    pyproject.toml benchmark cmake examples experiments include python test | tar -xf - -C library
  git -C library init --quiet --initial-branch main
  git -C library add .
  git -C library -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false \
    commit --quiet --message copy
}

# expect_version VERSION SOURCE_DIRECTORY: it is the one that the compiler works out from the header.
expect_version() {
  local major minor patch
  IFS=. read -r major minor patch <<<"$1"
  echo "static_assert(CALIBRANT_VERSION == $((major * 10000 + minor * 100 + patch)), \"not $1\");" |
    "${CXX:-c++}" -fsyntax-only -include "$2/include/calibrant/version.hpp" -xc++ -
}
