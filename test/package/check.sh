#!/usr/bin/env bash
# Builds a user's project against the library: check.sh HOW SOURCE_DIRECTORY
set -euo pipefail
how=$1 source=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset CXXFLAGS

# A copy, so that the test needs no git checkout and sees uncommitted work.
mkdir library
cp -R "$source"/{CMakeLists.txt,LICENSE,benchmark,cmake,examples,experiments,include,test} library
case $how in
  find_package)
    cmake -S library -B library-build
    cmake --install library-build --prefix installed
    mv installed prefix # the package must not depend on where it was put
    rm -r library/include
    ;;
  FetchContent)
    git -C library init --quiet --initial-branch main
    git -C library add .
    git -C library -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false \
      commit --quiet --message copy
    ;;
esac

cmake -S "$source/test/package" -B build -DHOW="$how" -DSOURCE="$scratch/library" \
  -DREPOSITORY="file://$scratch/library" -DCMAKE_PREFIX_PATH="$scratch/prefix" \
  -DCMAKE_EXPORT_COMPILE_COMMANDS=ON --no-warn-unused-cli
cmake --build build
cmake -DPROGRAM=build/consumer -DSOURCE=library/examples/first_pipeline.cpp \
  -P "$source/cmake/check_example.cmake"

inherited() {
  echo "the consumer inherited $1" >&2
  exit 1
}
commands=$(grep '"command"' build/compile_commands.json)
[[ $(wc -l <<<"$commands") -eq 1 ]] || inherited "programs to build"
if grep -E -- ' -[DOWfm]' <<<"$commands"; then inherited "compiler flags"; fi
if grep -E '^(Catch2|Eigen3|xtensor|benchmark|CLI11|nlohmann_json)_DIR' build/CMakeCache.txt; then
  inherited "dependencies"
fi
if find build -name CTestTestfile.cmake | grep .; then inherited "tests"; fi
cmake --install build --prefix "$scratch/consumer-prefix"
[[ ! -e consumer-prefix ]] || inherited "files to install"
