set(cases
  groups.cpp interval_policies.cpp intervals.cpp judge_policies.cpp judges.cpp logits_accuracy.cpp
  logits_edges.cpp main.cpp metrics.cpp objective.cpp own_policies.cpp rollout_policies.cpp
  scans.cpp teacher_policies.cpp token_policies.cpp trac.cpp turn_policies.cpp turns.cpp)
set(conformance_cases ${cases} PARENT_SCOPE)

option(CALIBRANT_EMULATED_WARP "Run the suite on the GPU's algorithms, on an emulated warp" OFF)

add_library(conformance_reference STATIC
  interval_reference.cpp judge_reference.cpp reference.cpp sample.cpp)
target_link_libraries(conformance_reference PRIVATE calibrant_development)

# Builds the cases for one back end, and adds a test for each of its variants.
function(conformance_suite backend rig)
  cmake_parse_arguments(PARSE_ARGV 2 suite "" "" "SOURCES;VARIANTS")
  calibrant_program(conformance_${backend} ${suite_SOURCES} LINKS conformance_reference)
  target_compile_definitions(conformance_${backend} PRIVATE CONFORMANCE_RIG="rigs/${rig}")
  foreach(variant IN LISTS suite_VARIANTS)
    add_test(NAME conformance.${variant} COMMAND conformance_${backend} ${variant})
    set_tests_properties(conformance.${variant} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

if(NOT CALIBRANT_CUDA)
  conformance_suite(cpu cpu.hpp SOURCES ${cases} VARIANTS portable neon avx2 avx512)
endif()
if(CALIBRANT_EMULATED_WARP)
  conformance_suite(warp emulated.hpp SOURCES ${cases} VARIANTS warp-forwards warp-backwards)
endif()
