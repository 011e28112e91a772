find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /cmeel.prefix OUTPUT_VARIABLE from_pip)
find_package(Eigen3 REQUIRED NO_MODULE PATHS ${from_pip})

# CUDA takes longer to build than all the rest, so nvcc alone is no reason to build it.
option(CALIBRANT_PYTHON_CUDA "Build CUDA into the extension, for a card that is named or present" ON)
set(cards "")
set(built "the CPU alone, since CALIBRANT_PYTHON_CUDA is off")
if(CALIBRANT_PYTHON_CUDA)
  include(CheckLanguage)
  include(${PROJECT_SOURCE_DIR}/cmake/cuda-cards.cmake)
  calibrant_cuda_cards(cards present)
  if(present AND NOT cards)
    check_language(CUDA)
    # pip hides warnings, so a trainer would be the first to say that the GPU's part is missing.
    if(NOT CMAKE_CUDA_COMPILER)
      unset(CMAKE_CUDA_COMPILER CACHE)
      message(FATAL_ERROR "This machine has a GPU, but nvcc was not found. Put it on the PATH or, "
                          "for the CPU alone, give pip -C cmake.define.CALIBRANT_PYTHON_CUDA=OFF")
    endif()
    set(cards ${present})
  endif()
  set(built "the CPU alone, since no card is present or named in CUDAARCHS")
endif()
if(cards)
  set(built "the CPU, and for the CUDA architectures ${cards}")
  set(CMAKE_CUDA_ARCHITECTURES ${cards})
  enable_language(CUDA)
endif()
message(STATUS "Calibrant is built for ${built}")

# A processor with AVX2 never runs the loops for older ones, which are an eighth of the build.
include(CheckCXXSourceRuns)
if(NOT CMAKE_CROSSCOMPILING)
  check_cxx_source_runs(
    [[int main() { return !(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")); }]]
    CALIBRANT_PYTHON_NEEDS_AVX2)
endif()
if(CALIBRANT_PYTHON_NEEDS_AVX2)
  add_compile_definitions(CALIBRANT_DETAIL_NEEDS_AVX2)
endif()

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG") # the level that the loops are tuned and tested at
# The slowest come first, so that no core waits at the end.
set(methods scan_methods.cpp loss_methods.cpp token_methods.cpp rollout_methods.cpp
            logit_methods.cpp dispatch.cpp)
list(TRANSFORM methods PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/native/)
# Each of those is a unit. The other files, and nanobind's, are small beside their headers, so they
# are joined.
if(NOT CMAKE_UNITY_BUILD)
  set_source_files_properties(${methods} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

nanobind_add_module(_native NOMINSIZE ${methods} native/audits.cpp native/fits.cpp native/mixes.cpp
                    native/module.cpp native/planning.cpp)
target_link_libraries(_native PRIVATE calibrant::calibrant Eigen3::Eigen)
nanobind_add_stub(_native_stub MODULE _native OUTPUT _native.pyi
                  PYTHON_PATH $<TARGET_FILE_DIR:_native> DEPENDS _native)
install(TARGETS _native LIBRARY DESTINATION calibrant)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi DESTINATION calibrant)

if(cards)
  add_subdirectory(native/cuda)
endif()
