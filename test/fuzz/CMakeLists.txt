# Each target's test is a short seeded run. test/fuzz/run.sh makes the long ones.
add_custom_target(fuzzers)
foreach(name batch state)
  calibrant_program(fuzz_${name} ${name}.cpp LINKS Eigen3::Eigen)
  target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
  add_test(NAME fuzz.${name}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run.sh ${PROJECT_BINARY_DIR} ${name} -seed=1 -runs=1000)
endforeach()
target_link_libraries(fuzz_batch PRIVATE conformance_reference)
