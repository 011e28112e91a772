# Writes a vcpkg port of this checkout's last commit, as PORTS/calibrant:
#   cmake -DPORTS=DIRECTORY [-DURL=REPOSITORY] -P cmake/vcpkg/write_port.cmake
# A port must name its commit, or vcpkg's cache would go on serving the headers of an older one.
cmake_minimum_required(VERSION 3.25)
if(NOT PORTS)
  message(FATAL_ERROR "Give the directory of your overlay ports as -DPORTS=DIRECTORY, before -P")
endif()

file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../.. checkout)
if(NOT URL)
  set(URL file://${checkout})
endif()
include(${checkout}/cmake/version.cmake)
execute_process(COMMAND git --git-dir=${checkout}/.git rev-parse HEAD OUTPUT_VARIABLE commit
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

foreach(name portfile.cmake vcpkg.json)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/${name}.in ${PORTS}/calibrant/${name} @ONLY)
endforeach()
message(STATUS "${PORTS}/calibrant installs version ${calibrant_release}, commit ${commit} of ${URL}")
