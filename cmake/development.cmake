# Settings for the project's own programs. None of them reaches a consumer.
option(CALIBRANT_WERROR "Treat warnings in the project's own programs as errors" OFF)
option(CALIBRANT_BUILD_CHECKS "Test what must and must not compile, and the package" ON)
option(CALIBRANT_FUZZERS "Build the fuzzers; needs Clang, the tests and the examples" OFF)
set(CALIBRANT_LIBTORCH "" CACHE PATH "libtorch, or PyTorch's package, for the programs that need it")

enable_testing()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_library(calibrant_development INTERFACE)
target_link_libraries(calibrant_development INTERFACE calibrant::calibrant)
target_compile_options(calibrant_development INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${CALIBRANT_WERROR}>>:-Werror>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--Werror=cross-execution-space-call>"
  # This makes a register spill an error too.
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${CALIBRANT_WERROR}>>:--Werror=all-warnings;-Xptxas=--warn-on-spills,--warning-as-error>")

if(CALIBRANT_LIBTORCH)
  include(${CMAKE_CURRENT_LIST_DIR}/libtorch.cmake)
endif()

# calibrant_program(NAME SOURCES... [LINKS LIBRARIES...])
function(calibrant_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" LINKS)
  add_executable(${name} ${program_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE calibrant_development ${program_LINKS})
endfunction()

# So that the report lists what this build cannot run.
function(skipped_test name reason)
  add_test(NAME ${name} COMMAND ${CMAKE_COMMAND} -E echo "skipped: ${reason}")
  set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: ")
endfunction()

# `./run test` builds the target `light`, and runs the tests with that label.
add_custom_target(light)
function(light_tests)
  cmake_parse_arguments(PARSE_ARGV 0 light "" "" NEEDS)
  set_property(TEST ${light_UNPARSED_ARGUMENTS} APPEND PROPERTY LABELS light)
  add_dependencies(light ${light_NEEDS})
endfunction()

# A test that COMPILER, given FLAGS, refuses SOURCE with a first error that contains WORDS.
function(must_not_compile name compiler source flags words)
  add_test(NAME misuse.${name}
           COMMAND ${CMAKE_COMMAND} -DCOMPILER=${compiler} -DINCLUDE=${PROJECT_SOURCE_DIR}/include
                   "-DFLAGS=${flags}" -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/${source}
                   "-DWORDS=${words}" -P ${PROJECT_SOURCE_DIR}/test/misuse/check.cmake)
endfunction()

# One such test for each line "MISUSE == N  // WORDS" of SOURCE, which must otherwise compile.
function(add_misuse_tests name compiler source flags)
  add_library(no_misuse_${name} OBJECT ${source})
  target_link_libraries(no_misuse_${name} PRIVATE calibrant_development)
  target_compile_options(no_misuse_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>) # it never runs
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(STRINGS ${source} misuses REGEX "MISUSE == ")
  foreach(line IN LISTS misuses)
    string(REGEX MATCH "== ([0-9]+) +// (.*)" parts "${line}")
    must_not_compile(${name}.${CMAKE_MATCH_1} ${compiler} ${source}
                     "${flags};-DMISUSE=${CMAKE_MATCH_1}" "${CMAKE_MATCH_2}")
  endforeach()
endfunction()
