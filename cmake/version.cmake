# Sets calibrant_release, such as 1.2.3, from the header in which the version is written.
set(calibrant_version_header ${CMAKE_CURRENT_LIST_DIR}/../include/calibrant/version.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${calibrant_version_header})
file(STRINGS ${calibrant_version_header} calibrant_release REGEX "^#define CALIBRANT_VERSION_")
list(TRANSFORM calibrant_release REPLACE ".* " "")
list(JOIN calibrant_release . calibrant_release)
