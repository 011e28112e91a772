# What `cmake --install` puts down for find_package(calibrant) and pkg-config.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_directory ${CMAKE_INSTALL_DATADIR}/cmake/calibrant)

install(DIRECTORY include/calibrant TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/calibrant)
install(TARGETS calibrant EXPORT calibrant-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT calibrant-targets NAMESPACE calibrant:: DESTINATION ${package_directory})

# A later release keeps every program of an earlier one working.
write_basic_package_version_file(calibrant-config-version.cmake
                                 COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/calibrant-config.cmake cmake/cuda-standard.cmake
              ${PROJECT_BINARY_DIR}/calibrant-config-version.cmake
        DESTINATION ${package_directory})

# The path is relative, so that the installed tree can be moved.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_INCLUDEDIR
           BASE_DIRECTORY ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig OUTPUT_VARIABLE path_to_headers)
configure_file(cmake/calibrant.pc.in calibrant.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/calibrant.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)
