# manual_program(KIND EXTENSION LIBRARIES...): the C++ snippets of that kind, from today's manual
# and each release's, as manual_KIND.
function(manual_program kind extension)
  set(here ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB front_pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md)
  file(GLOB_RECURSE pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md
       ${PROJECT_SOURCE_DIR}/test/pinned/*.md)
  # tables.py looks through the headers for columns and stages that the manual lacks.
  file(GLOB_RECURSE headers ${PROJECT_SOURCE_DIR}/include/*.hpp)
  add_custom_command(OUTPUT manual_${kind}.${extension}
                     DEPENDS ${front_pages} ${pages} ${headers} ${here}/snippets.py ${here}/tables.py
                     COMMAND Python3::Interpreter -B ${here}/snippets.py ${kind} manual_${kind}.${extension})
  calibrant_program(manual_${kind} manual_${kind}.${extension} LINKS ${ARGN})
  target_include_directories(manual_${kind} PRIVATE ${here})
  target_compile_options(manual_${kind} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>) # quick to build
endfunction()
