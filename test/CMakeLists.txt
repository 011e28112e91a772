find_package(Catch2 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(xtensor REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

if(Catch2_VERSION VERSION_LESS 3)
  add_library(catch_main STATIC unit/catch2_main.cpp)
  target_link_libraries(catch_main PUBLIC Catch2::Catch2)
  target_compile_options(catch_main PRIVATE -O0 -fno-sanitize=all) # quick to build
  target_compile_features(catch_main PRIVATE cxx_std_20)
else()
  add_library(catch_main INTERFACE)
  target_link_libraries(catch_main INTERFACE Catch2::Catch2WithMain)
endif()
target_compile_definitions(catch_main INTERFACE CATCH_MAJOR_VERSION=${Catch2_VERSION_MAJOR})

add_library(workload STATIC unit/workload.cpp)
target_link_libraries(workload PRIVATE calibrant_development)

function(calibrant_test name)
  calibrant_program(test_${name} ${ARGN})
  add_test(NAME unit.${name} COMMAND test_${name})
endfunction()

calibrant_test(core unit/arguments.cpp unit/arithmetic.cpp unit/planning.cpp
               unit/saved_state.cpp unit/spread_schedule.cpp LINKS catch_main)
calibrant_test(fit unit/fit.cpp unit/learning.cpp unit/pinned_state.cpp
               LINKS catch_main Eigen3::Eigen)
target_compile_definitions(test_fit PRIVATE PINNED="${CMAKE_CURRENT_SOURCE_DIR}/pinned")
calibrant_test(threads unit/threads.cpp LINKS catch_main workload)
calibrant_test(adapters unit/eigen.cpp unit/mdspan.cpp unit/products.cpp unit/xtensor.cpp
               LINKS catch_main Eigen3::Eigen xtensor)
target_compile_options(test_adapters PRIVATE -O0) # quick to build
if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize") # the sanitizers replace operator new themselves
  calibrant_test(allocation unit/allocation.cpp LINKS catch_main workload Eigen3::Eigen)
  target_compile_options(test_allocation PRIVATE -O0) # quick to build
endif()
light_tests(unit.core unit.fit unit.threads unit.adapters
            NEEDS test_core test_fit test_threads test_adapters)

if(TARGET libtorch)
  calibrant_test(torch unit/torch.cpp LINKS catch_main libtorch)
  target_compile_options(test_torch PRIVATE -O0) # quick to build
else()
  skipped_test(unit.torch "it needs libtorch, which ./run test all installs")
endif()

function(mpi_test name program ranks)
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${program}>)
  # Open MPI otherwise refuses root and more ranks than cores, and tries the network.
  set_tests_properties(${name} PROPERTIES TIMEOUT 120 ENVIRONMENT
    "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_rmaps_base_oversubscribe=1;OMPI_MCA_btl=self,vader")
endfunction()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI COMPONENTS CXX)
if(MPI_FOUND AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize") # MPI's own leaks would be reported
  calibrant_program(test_mpi ranks/mpi.cpp LINKS MPI::MPI_CXX)
  target_compile_options(test_mpi PRIVATE -O0) # quick to build
  mpi_test(mpi.2 test_mpi 2)
  mpi_test(mpi.3 test_mpi 3)
else()
  skipped_test(mpi "it needs MPI, and no sanitizer")
endif()

find_package(benchmark QUIET)
if(benchmark_FOUND)
  calibrant_program(toy_benchmarks benchmarks/toy_jobs.cpp ../benchmark/jobs.cpp
                    LINKS benchmark::benchmark)
  add_test(NAME benchmarks COMMAND Python3::Interpreter -B -m unittest discover
                                   -s ${CMAKE_CURRENT_SOURCE_DIR}/benchmarks)
  set_tests_properties(benchmarks PROPERTIES ENVIRONMENT PROGRAMS=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
else()
  skipped_test(benchmarks "it needs Google Benchmark")
endif()

if(CALIBRANT_FUZZERS)
  add_subdirectory(fuzz)
endif()

if(CALIBRANT_BUILD_CHECKS)
  include(build_checks.cmake)
endif()
