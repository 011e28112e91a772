# Runs PROGRAM, and compares its output with the "Prints:" comment in SOURCE.
file(READ ${SOURCE} source)
if(NOT source MATCHES "// Prints: ([^\n]+\n)")
  message(FATAL_ERROR "${SOURCE} does not say what it prints")
endif()
execute_process(COMMAND ${PROGRAM} OUTPUT_VARIABLE printed COMMAND_ERROR_IS_FATAL ANY)
if(NOT printed STREQUAL CMAKE_MATCH_1)
  message(FATAL_ERROR "printed: ${printed}wanted:  ${CMAKE_MATCH_1}")
endif()
