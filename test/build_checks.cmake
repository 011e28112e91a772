# Tests of building itself: each header alone, two linked units, misuse, and the package.
set(include ${PROJECT_SOURCE_DIR}/include)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${include} ${include}/*.hpp)
# Those that users include. The MPI test includes its header.
list(FILTER headers EXCLUDE REGEX "/(backend/.*/|detail/|engine/|logits/|ranks/mpi)")
get_target_property(eigen Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
add_test(NAME build.headers_alone
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -w -I. -I${eigen} -xc++ ${headers}
         WORKING_DIRECTORY ${include})

calibrant_program(two_units link/first.cpp link/second.cpp)
# Units of one program need not share their flags.
set_source_files_properties(link/second.cpp PROPERTIES COMPILE_OPTIONS "-O0;-UNDEBUG")
add_test(NAME build.two_units COMMAND two_units)

add_misuse_tests(cpp ${CMAKE_CXX_COMPILER} misuse/misuse.cpp -fsyntax-only)
must_not_compile(fast_math ${CMAKE_CXX_COMPILER} misuse/misuse.cpp "-fsyntax-only;-ffast-math"
                 "without -ffast-math")

foreach(how find_package add_subdirectory FetchContent)
  add_test(NAME package.${how}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${how} ${PROJECT_SOURCE_DIR})
  set_tests_properties(package.${how} PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
