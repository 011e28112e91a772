# A directory of its own, because a source file's language is set by directory.
list(TRANSFORM conformance_cases PREPEND ../conformance/)
set_source_files_properties(${conformance_cases} PROPERTIES LANGUAGE CUDA)
conformance_suite(cuda cuda.cuh SOURCES ${conformance_cases} stream.cu VARIANTS cuda)

calibrant_program(two_compilers ../link/first.cpp linked.cu)
add_test(NAME build.two_compilers COMMAND two_compilers)

if(CALIBRANT_BUILD_CHECKS)
  add_misuse_tests(cuda ${CMAKE_CUDA_COMPILER} misuse.cu "-c;-o;${CMAKE_CURRENT_BINARY_DIR}/misuse.o")
endif()
