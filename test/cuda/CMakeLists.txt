conformance_suite(cuda cuda.cuh cu VARIANTS cuda
                  SOURCES ${conformance_cases} ${CMAKE_CURRENT_SOURCE_DIR}/stream.cu)

calibrant_program(trivial_kernel trivial_kernel.cu)

calibrant_program(two_compilers ../link/first.cpp linked.cu)
add_test(NAME build.two_compilers COMMAND two_compilers)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(CALIBRANT_BUILD_CHECKS AND Python3_FOUND)
  include(../manual/snippets.cmake)
  manual_program(cuda cu)
endif()
if(CALIBRANT_BUILD_CHECKS)
  add_misuse_tests(cuda ${CMAKE_CUDA_COMPILER} misuse.cu "-c;-o;${CMAKE_CURRENT_BINARY_DIR}/misuse.o")
endif()
