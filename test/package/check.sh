#!/usr/bin/env bash
# Builds a user's program against the library: check.sh HOW SOURCE_DIRECTORY
# HOW is find_package, add_subdirectory, FetchContent, pkg-config, conan or vcpkg. The last needs
# VCPKG_ROOT. None uses the network.
set -euo pipefail
how=$1 source=$2
# shellcheck source=test/package/common.sh
source "$source/test/package/common.sh"
unset CXXFLAGS
copy_library "$source"

install_library() {
  cmake -S library -B library-build
  cmake --install library-build --prefix installed
  mv installed prefix # the package must not depend on where it was put
  rm -r library/include
}

expect_output() {
  cmake -DPROGRAM="$1" -DSOURCE=library/examples/first_pipeline.cpp \
    -P "$source/cmake/check_example.cmake"
}

options=()
case $how in
  find_package)
    install_library
    options=(-DCMAKE_PREFIX_PATH="$scratch/prefix")
    ;;
  pkg-config)
    install_library
    export PKG_CONFIG_LIBDIR=$scratch/prefix/share/pkgconfig
    expect_version "$(pkg-config --modversion calibrant)" "$source"
    pkg-config --cflags --libs calibrant |
      xargs "${CXX:-c++}" -std=c++20 library/examples/first_pipeline.cpp -o consumer
    expect_output ./consumer
    exit
    ;;
  conan)
    export CONAN_HOME=$scratch/conan
    conan profile detect
    said=$(conan create library --no-remote -s compiler.cppstd=17 2>&1) && said="C++17 was accepted"
    grep 'lower than the required C++ standard (20)' <<<"$said" || { echo "$said" && exit 1; }
    conan create library --no-remote -s compiler.cppstd=20
    rm -r library/include
    conan install --requires 'calibrant/[>=0.3]' --no-remote -s compiler.cppstd=20 \
      -g CMakeDeps -g CMakeToolchain --output-folder dependencies
    options=(--toolchain "$scratch/dependencies/conan_toolchain.cmake" -DCMAKE_BUILD_TYPE=Release)
    ;;
  vcpkg)
    export VCPKG_FORCE_SYSTEM_BINARIES=1 VCPKG_DISABLE_METRICS=1 VCPKG_BINARY_SOURCES=clear
    cmake -DPORTS=ports -P library/cmake/vcpkg/write_port.cmake
    rm -r library/include
    vcpkg install calibrant --overlay-ports=ports --enforce-port-checks --x-install-root=installed \
      --x-buildtrees-root=trees --x-packages-root=packages --downloads-root=downloads
    expect_version "$(vcpkg list calibrant --x-install-root=installed | awk '{print $2}')" "$source"
    test -f "$(pkg-config --variable=includedir installed/*/lib/pkgconfig/calibrant.pc)/calibrant/version.hpp"
    options=(--toolchain "$VCPKG_ROOT/scripts/buildsystems/vcpkg.cmake"
      -DVCPKG_INSTALLED_DIR="$scratch/installed")
    ;;
esac

cmake -S "$source/test/package" -B build -DHOW="$how" -DSOURCE="$scratch/library" \
  -DREPOSITORY="file://$scratch/library" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON --no-warn-unused-cli \
  "${options[@]}"
cmake --build build
expect_output build/consumer
[[ $how == add_subdirectory || $how == FetchContent ]] || expect_version "$(<build/version)" "$source"

inherited() {
  echo "the consumer inherited $1" >&2
  exit 1
}
commands=$(grep '"command"' build/compile_commands.json)
[[ $(wc -l <<<"$commands") -eq 1 ]] || inherited "programs to build"
# Conan's toolchain sets flags of its own.
if [[ $how != conan ]] && grep -E -- ' -[DOWfm]' <<<"$commands"; then inherited "compiler flags"; fi
if grep -E '^(Catch2|Eigen3|xtensor|benchmark|nlohmann_json)_DIR' build/CMakeCache.txt; then
  inherited "dependencies"
fi
if find build -name CTestTestfile.cmake | grep .; then inherited "tests"; fi
cmake --install build --prefix "$scratch/consumer-prefix"
[[ ! -e consumer-prefix ]] || inherited "files to install"
