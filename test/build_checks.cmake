# Tests of building itself: each header alone, two linked units, the manual, misuse, and the package.
set(include ${PROJECT_SOURCE_DIR}/include)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${include} ${include}/*.hpp ${include}/*.cuh)
list(FILTER headers EXCLUDE REGEX "/(detail/|version)")
add_test(NAME misuse.before_cpp20
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/misuse/before_cpp20.sh ${CMAKE_CXX_COMPILER} ${headers}
         WORKING_DIRECTORY ${include})
# The tests of MPI and libtorch include these first.
list(FILTER headers EXCLUDE REGEX "cuh$|/(ranks/mpi|adapt/torch)")
get_target_property(eigen Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
add_test(NAME build.headers_alone
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/link/alone.sh ${CMAKE_CXX_COMPILER} ${eigen} ${headers}
         WORKING_DIRECTORY ${include})

calibrant_program(two_units link/first.cpp link/second.cpp)
# Units of one program need not share their flags.
set_source_files_properties(link/second.cpp PROPERTIES COMPILE_OPTIONS "-O0;-UNDEBUG")
set_target_properties(two_units PROPERTIES UNITY_BUILD OFF)
add_test(NAME build.two_units COMMAND two_units)
add_test(NAME build.versioned_symbols
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/link/versioned.sh $<TARGET_FILE:two_units>)

include(manual/snippets.cmake)
manual_program(plain cpp Eigen3::Eigen)
add_test(NAME manual.plain COMMAND manual_plain)
if(MPI_FOUND)
  manual_program(mpi cpp MPI::MPI_CXX)
  mpi_test(manual.mpi manual_mpi 2)
else()
  skipped_test(manual.mpi "it needs MPI")
endif()
skipped_test(manual.cuda "./run gpu compiles these snippets, and runs them if there is a GPU")

# The source's headers are precompiled, since reading them is most of each test's time.
function(precompiled_misuse_tests name source)
  set(misused ${CMAKE_CURRENT_BINARY_DIR}/misused_${name}.hpp)
  file(STRINGS ${source} includes REGEX "^#include")
  list(JOIN includes "\n" includes)
  file(CONFIGURE OUTPUT ${misused} CONTENT "${includes}\n")
  add_test(NAME misuse.precompile_${name} COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -I${include}
                                                  ${ARGN} -xc++-header ${misused} -o ${misused}.gch)
  set_tests_properties(misuse.precompile_${name} PROPERTIES FIXTURES_SETUP misused_${name})
  set(flags -fsyntax-only ${ARGN} -include ${misused})
  add_misuse_tests(${name} ${CMAKE_CXX_COMPILER} ${source} "${flags}")
  get_directory_property(misuses TESTS)
  list(FILTER misuses INCLUDE REGEX "^misuse[.]${name}[.]")
  set_tests_properties(${misuses} PROPERTIES FIXTURES_REQUIRED misused_${name})
endfunction()

precompiled_misuse_tests(cpp misuse/misuse.cpp)
add_misuse_tests(header ${CMAKE_CXX_COMPILER} misuse/no_header.cpp "-fsyntax-only;-DONE_ERROR")
precompiled_misuse_tests(arrays misuse/arrays.cpp -isystem${eigen} -DONE_ERROR)
target_link_libraries(no_misuse_arrays PRIVATE Eigen3::Eigen)

if(TARGET libtorch)
  add_misuse_tests(torch ${CMAKE_CXX_COMPILER} misuse/torch.cpp
                   "-fsyntax-only;-isystem${CALIBRANT_LIBTORCH}/include")
  target_link_libraries(no_misuse_torch PRIVATE libtorch)
endif()
must_not_compile(no-exceptions ${CMAKE_CXX_COMPILER} ../include/calibrant/config.hpp
                 "-fsyntax-only;-fno-exceptions" "reports errors by exceptions")
set(refusal "without -ffast-math")
foreach(flag fast-math finite-math-only unsafe-math-optimizations)
  if(flag MATCHES unsafe AND CMAKE_CXX_COMPILER_ID MATCHES Clang)
    set(refusal "precise is disabled") # the next line of its report has the library's words
  endif()
  must_not_compile(${flag} ${CMAKE_CXX_COMPILER} ../include/calibrant/config.hpp
                   "-fsyntax-only;-f${flag}" ${refusal})
endforeach()

add_test(NAME package.cards COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/cards.sh ${PROJECT_SOURCE_DIR})
foreach(how find_package add_subdirectory FetchContent pkg-config)
  add_test(NAME package.${how}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${how} ${PROJECT_SOURCE_DIR})
  set_tests_properties(package.${how} PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
