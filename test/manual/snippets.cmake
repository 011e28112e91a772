# manual_program(KIND EXTENSION LIBRARIES...): the manual's C++ snippets of that kind, as manual_KIND.
function(manual_program kind extension)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
  add_custom_command(OUTPUT manual_${kind}.${extension} DEPENDS ${pages} ${here}/snippets.py
                     COMMAND Python3::Interpreter -B ${here}/snippets.py ${kind} manual_${kind}.${extension})
  calibrant_program(manual_${kind} manual_${kind}.${extension} LINKS ${ARGN})
  target_include_directories(manual_${kind} PRIVATE ${here})
  target_compile_options(manual_${kind} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>) # quick to build
endfunction()
