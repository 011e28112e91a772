// The library's version. CMake, the Python package, Conan and vcpkg all read it from here.
// Every other header includes this one, which alone works in any version of C++.
#pragma once

/// The first of the release's three numbers.
#define CALIBRANT_VERSION_MAJOR 0
/// The second of the release's three numbers.
#define CALIBRANT_VERSION_MINOR 3
/// The third of the release's three numbers.
#define CALIBRANT_VERSION_PATCH 0

/// The release as one number, with two digits for each of its last two parts: 1.2.3 is 10203.
#define CALIBRANT_VERSION \
  (CALIBRANT_VERSION_MAJOR * 10000 + CALIBRANT_VERSION_MINOR * 100 + CALIBRANT_VERSION_PATCH)

#define CALIBRANT_DETAIL_PASTE(MAJOR, MINOR, PATCH) v##MAJOR##_##MINOR##_##PATCH
#define CALIBRANT_DETAIL_NAME_RELEASE(...) CALIBRANT_DETAIL_PASTE(__VA_ARGS__)

/// The inline namespace that holds every name, such as `v1_2_3`. It keeps the symbols of two
/// releases in one process apart.
#define CALIBRANT_RELEASE                                                         \
  CALIBRANT_DETAIL_NAME_RELEASE(CALIBRANT_VERSION_MAJOR, CALIBRANT_VERSION_MINOR, \
                                CALIBRANT_VERSION_PATCH)
