find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /nlohmann_json/include OUTPUT_VARIABLE from_pip)
find_path(json_headers nlohmann/json.hpp HINTS ${from_pip} REQUIRED)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /cmeel.prefix OUTPUT_VARIABLE from_pip)
find_package(Eigen3 REQUIRED NO_MODULE PATHS ${from_pip})

option(CALIBRANT_PYTHON_CUDA "Build CUDA into the extension, if its toolkit is found" ON)
if(CALIBRANT_PYTHON_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
    endif()
    enable_language(CUDA)
  endif()
endif()

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG") # the level that the loops are tuned and tested at
set(methods dispatch.cpp logit_methods.cpp loss_methods.cpp rollout_methods.cpp scan_methods.cpp
            token_methods.cpp)
list(TRANSFORM methods PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/native/)

function(calibrant_module name)
  nanobind_add_module(${name} NOMINSIZE ${ARGN})
  target_link_libraries(${name} PRIVATE calibrant::calibrant Eigen3::Eigen)
  nanobind_add_stub(${name}_stub MODULE ${name} OUTPUT ${name}.pyi
                    PYTHON_PATH $<TARGET_FILE_DIR:${name}> DEPENDS ${name})
  install(TARGETS ${name} LIBRARY DESTINATION calibrant)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name}.pyi DESTINATION calibrant)
endfunction()

calibrant_module(_native ${methods} native/audits.cpp native/fits.cpp native/module.cpp
                 native/planning.cpp)

include(${PROJECT_SOURCE_DIR}/examples/advantages/sources.cmake)
calibrant_module(_program ${rollout_file_sources} ${recipe_sources} native/program.cpp)
target_include_directories(_program PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_include_directories(_program SYSTEM PRIVATE ${json_headers})
set_target_properties(_program PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

if(CALIBRANT_PYTHON_CUDA AND CMAKE_CUDA_COMPILER)
  add_subdirectory(native/cuda)
endif()
