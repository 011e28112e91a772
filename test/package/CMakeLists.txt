# A user's project. HOW is find_package, add_subdirectory or FetchContent.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(HOW STREQUAL "find_package")
  find_package(calibrant 0.1 REQUIRED)
elseif(HOW STREQUAL "add_subdirectory")
  add_subdirectory(${SOURCE} calibrant)
else()
  include(FetchContent)
  FetchContent_Declare(calibrant GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(calibrant)
endif()

add_executable(consumer ${SOURCE}/examples/first_pipeline.cpp)
target_link_libraries(consumer PRIVATE calibrant::calibrant)
