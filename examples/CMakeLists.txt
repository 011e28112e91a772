find_package(nlohmann_json 3.11 REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)

calibrant_program(demo demo.cpp LINKS nlohmann_json::nlohmann_json)
target_compile_options(demo PRIVATE -O0) # quick to build
# It must run to its end. test/python/test_demo.py checks its numbers.
add_test(NAME example.demo COMMAND demo ${CMAKE_CURRENT_SOURCE_DIR}/data/rollouts.jsonl)

# A short example is also a test: it must print what its last comment says.
function(calibrant_example source)
  cmake_path(GET source STEM name)
  calibrant_program(${name} ${source} LINKS ${ARGN})
  target_compile_options(${name} PRIVATE -O0) # quick to build
  add_test(NAME example.${name}
           COMMAND ${CMAKE_COMMAND} -DPROGRAM=$<TARGET_FILE:${name}>
                   -DSOURCE=${CMAKE_CURRENT_SOURCE_DIR}/${source}
                   -P ${PROJECT_SOURCE_DIR}/cmake/check_example.cmake
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endfunction()

calibrant_example(first_pipeline.cpp)
light_tests(example.first_pipeline NEEDS first_pipeline)
calibrant_example(own_scan.cpp)
calibrant_example(trusted_judge.cpp)
calibrant_example(range_loop.cpp Eigen3::Eigen)
calibrant_example(with_eigen.cpp Eigen3::Eigen)

find_package(xtensor)
if(xtensor_FOUND)
  calibrant_example(with_xtensor.cpp xtensor)
endif()

# It needs a model, so test/python/test_llama_example.py runs it.
find_package(llama CONFIG QUIET)
if(llama_FOUND)
  calibrant_program(with_llama with_llama.cpp LINKS llama)
  target_compile_options(with_llama PRIVATE -O0) # quick to build
  # conda-forge's build needs a newer libstdc++ than the linker knows, and finds it at run time.
  target_link_options(with_llama PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--allow-shlib-undefined>)
endif()

# Its numbers vary with the processor, so it checks for itself that the policy has learnt.
if(TARGET libtorch)
  calibrant_program(torch_ppo torch_ppo.cpp LINKS libtorch)
  add_test(NAME example.torch_ppo COMMAND torch_ppo)
else()
  skipped_test(example.torch_ppo "it needs libtorch, which ./run test all installs")
endif()
