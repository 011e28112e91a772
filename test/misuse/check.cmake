# Compiles SOURCE with FLAGS. The compiler's first error must contain WORDS. If FLAGS has
# -DONE_ERROR, no other may follow it.
cmake_minimum_required(VERSION 3.25)
execute_process(COMMAND ${COMPILER} -std=c++20 -I${INCLUDE} ${FLAGS} ${SOURCE} ERROR_VARIABLE log)
string(REGEX MATCH "error[ :][^\n]*" first_error "${log}")
string(FIND "${first_error}" "${WORDS}" found)
if(found EQUAL -1)
  message(FATAL_ERROR "wanted a first error with \"${WORDS}\", but the compiler said:\n${log}")
endif()
string(REGEX MATCHALL "error: " errors "${log}")
list(LENGTH errors count)
if("-DONE_ERROR" IN_LIST FLAGS AND count GREATER 1)
  message(FATAL_ERROR "wanted one error, but the compiler said:\n${log}")
endif()
