set(cases
  groups.cpp interval_policies.cpp intervals.cpp judge_policies.cpp judges.cpp main.cpp metrics.cpp
  laws.cpp mixes.cpp ranks.cpp rollout_policies.cpp turns.cpp
  logits_accuracy.cpp logits_edges.cpp long_rows.cpp objective.cpp own_policies.cpp scans.cpp
  scans_time_major.cpp
  teacher_policies.cpp token_policies.cpp trac.cpp trainer_policies.cpp turn_policies.cpp
  combinators.cpp span_methods.cpp user_methods.cpp refusals.cpp worked_rewards.cpp thresholds.cpp
  head.cpp logits_teachers.cpp losses.cpp labels.cpp)
set(references
  interval_reference.cpp judge_reference.cpp mix_reference.cpp reference.cpp sample.cpp)
file(GLOB unlisted CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM unlisted ${cases} ${references})
if(unlisted)
  message(FATAL_ERROR "Add ${unlisted} to the conformance suite's cases, or it never runs")
endif()
list(TRANSFORM cases PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)

set(CALIBRANT_GPU_CASES_LEFT_OUT "none" CACHE STRING
    "A regular expression for the names of the files not to build for CUDA or its mock")
set(gpu_cases ${cases})
list(FILTER gpu_cases EXCLUDE REGEX "/(${CALIBRANT_GPU_CASES_LEFT_OUT})[.]cpp$")
set(gpu_cases ${gpu_cases} PARENT_SCOPE)

option(CALIBRANT_MOCK_CUDA "Run the suite on the CUDA back end, on a mock of the runtime" OFF)
set(CALIBRANT_CASES_PER_UNIT 1 CACHE STRING
    "Files of cases to compile as one: more is less work in all, and fewer is quicker to rebuild")

add_library(conformance_reference STATIC ${references})
set_target_properties(conformance_reference PROPERTIES UNITY_BUILD OFF)
target_link_libraries(conformance_reference PRIVATE calibrant_development)

# Builds the cases for one back end, and adds a test for each of its variants. Each unit includes
# some of the cases' files, which also lets nvcc take them as CUDA.
function(conformance_suite backend rig extension)
  cmake_parse_arguments(PARSE_ARGV 3 suite "" "" "SOURCES;VARIANTS")
  list(LENGTH suite_SOURCES count)
  math(EXPR last "${count} - 1")
  foreach(first RANGE 0 ${last} ${CALIBRANT_CASES_PER_UNIT})
    list(SUBLIST suite_SOURCES ${first} ${CALIBRANT_CASES_PER_UNIT} files)
    list(TRANSFORM files REPLACE ".+" "#include \"\\0\"\n")
    string(JOIN "" content ${files})
    list(APPEND units ${CMAKE_CURRENT_BINARY_DIR}/${backend}_${first}.${extension})
    file(CONFIGURE OUTPUT ${backend}_${first}.${extension} CONTENT "${content}")
  endforeach()
  calibrant_program(conformance_${backend} ${units} LINKS conformance_reference)
  set_target_properties(conformance_${backend} PROPERTIES UNITY_BUILD OFF) # these are units already
  target_compile_definitions(conformance_${backend} PRIVATE CONFORMANCE_RIG="rigs/${rig}")
  foreach(variant IN LISTS suite_VARIANTS)
    add_test(NAME conformance.${backend}.${variant} COMMAND conformance_${backend} ${variant})
    set_tests_properties(conformance.${backend}.${variant} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

# cpu_suite(NAME PATTERN [LIGHT] [UNOPTIMISED]) takes the files whose names start with the pattern,
# of those that no earlier call has taken.
function(cpu_suite name pattern)
  set(own ${cases_left})
  list(FILTER own INCLUDE REGEX "/(main|${pattern})[^/]*$")
  list(FILTER cases_left EXCLUDE REGEX "/(${pattern})[^/]*$")
  set(cases_left ${cases_left} PARENT_SCOPE)
  set(sets portable neon avx2 avx512)
  conformance_suite(${name} cpu.hpp cpp SOURCES ${own} VARIANTS ${sets})
  if(UNOPTIMISED IN_LIST ARGN)
    target_compile_options(conformance_${name} PRIVATE -O0) # quick to build
  endif()
  if(LIGHT IN_LIST ARGN)
    list(TRANSFORM sets PREPEND conformance.${name}.)
    light_tests(${sets} NEEDS conformance_${name})
  endif()
endfunction()

if(NOT CALIBRANT_CUDA)
  set(cases_left ${cases})
  # Each kind of vector loop. CI's other compilers and processors build only this.
  cpu_suite(cpu_loops "logits|objective|scans|trac|turn_policies" LIGHT)
  # The other policies that run in those loops, where only an optimiser can change a bit.
  cpu_suite(cpu_tokens "long_rows|losses|(own|teacher|token|trainer)_policies")
  cpu_suite(cpu_rollouts "groups|interval|judge|labels|metrics|rollout|turns" LIGHT UNOPTIMISED)
  cpu_suite(cpu_rest "." UNOPTIMISED)
endif()
if(CALIBRANT_MOCK_CUDA)
  add_subdirectory(../cuda/mock mock)
endif()
