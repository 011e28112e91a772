# Compiles SOURCE with FLAGS. The compiler's first error must contain WORDS.
execute_process(COMMAND ${COMPILER} -std=c++20 -I${INCLUDE} ${FLAGS} ${SOURCE} ERROR_VARIABLE log)
string(REGEX MATCH "error[ :][^\n]*" first_error "${log}")
string(FIND "${first_error}" "${WORDS}" found)
if(found EQUAL -1)
  message(FATAL_ERROR "wanted a first error with \"${WORDS}\", but the compiler said:\n${log}")
endif()
