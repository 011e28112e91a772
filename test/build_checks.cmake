# Tests of building itself: each header alone, two linked units, misuse, and the package.
set(include ${PROJECT_SOURCE_DIR}/include)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${include} ${include}/*.hpp)
list(FILTER headers EXCLUDE REGEX "adapt/eigen") # the adapter's own test includes it first
add_test(NAME build.headers_alone
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only -w -I. -xc++ ${headers}
         WORKING_DIRECTORY ${include})

calibrant_program(two_units link/first.cpp link/second.cpp)
# Units of one program need not share their flags.
set_source_files_properties(link/second.cpp PROPERTIES COMPILE_OPTIONS "-O0;-UNDEBUG")
add_test(NAME build.two_units COMMAND two_units)

set(misuse ${CMAKE_CURRENT_SOURCE_DIR}/misuse/misuse.cpp)
add_library(no_misuse OBJECT ${misuse})
target_link_libraries(no_misuse PRIVATE calibrant_development)

function(must_not_compile name flag words)
  add_test(NAME misuse.${name}
           COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_CXX_COMPILER} -DINCLUDE=${include}
                   "-DFLAGS=-fsyntax-only;${flag}" -DSOURCE=${misuse} "-DWORDS=${words}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/misuse/check.cmake)
endfunction()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${misuse})
file(STRINGS ${misuse} misuses REGEX "MISUSE == ")
foreach(line IN LISTS misuses)
  string(REGEX MATCH "== ([0-9]+) +// (.*)" parts "${line}")
  must_not_compile(${CMAKE_MATCH_1} -DMISUSE=${CMAKE_MATCH_1} "${CMAKE_MATCH_2}")
endforeach()
must_not_compile(fast_math -ffast-math "without -ffast-math")

foreach(how find_package add_subdirectory FetchContent)
  add_test(NAME package.${how}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package/check.sh ${how} ${PROJECT_SOURCE_DIR})
  set_tests_properties(package.${how} PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endforeach()
