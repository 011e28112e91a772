# A user's project. HOW is add_subdirectory, FetchContent, or a way that ends in find_package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(HOW STREQUAL "add_subdirectory")
  add_subdirectory(${SOURCE} calibrant)
elseif(HOW STREQUAL "FetchContent")
  include(FetchContent)
  FetchContent_Declare(calibrant GIT_REPOSITORY ${REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(calibrant)
else()
  find_package(calibrant 0.1 REQUIRED) # any later release will do
  file(WRITE ${PROJECT_BINARY_DIR}/version "${calibrant_VERSION}")
endif()

add_executable(consumer ${SOURCE}/examples/first_pipeline.cpp)
target_link_libraries(consumer PRIVATE calibrant::calibrant)
