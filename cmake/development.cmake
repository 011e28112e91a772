# Settings for the project's own programs. None of them reaches a consumer.
option(CALIBRANT_WERROR "Treat warnings in the project's own programs as errors" OFF)

enable_testing()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_library(calibrant_development INTERFACE)
target_link_libraries(calibrant_development INTERFACE calibrant::calibrant)
target_compile_options(calibrant_development INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic;-Wshadow;-Wconversion>"
  "$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<BOOL:${CALIBRANT_WERROR}>>:-Werror>")

# calibrant_program(NAME SOURCES... [LINKS LIBRARIES...])
function(calibrant_program name)
  cmake_parse_arguments(PARSE_ARGV 1 program "" "" LINKS)
  add_executable(${name} ${program_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE calibrant_development ${program_LINKS})
endfunction()
