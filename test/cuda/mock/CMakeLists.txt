# What links this finds the mock as <cuda_runtime.h> and <cublas_v2.h>.
add_library(mock_cuda STATIC cublas.cpp memory.cpp streams.cpp warp.cpp)
target_include_directories(mock_cuda PUBLIC .)
target_link_libraries(mock_cuda PRIVATE calibrant_development)
target_compile_options(mock_cuda PRIVATE -O1 INTERFACE -Wno-unknown-pragmas)
set_source_files_properties(warp.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
set_target_properties(mock_cuda PROPERTIES UNITY_BUILD OFF)

cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH cuda_tests)
conformance_suite(mock mock.hpp cpp VARIANTS mock-forwards mock-backwards
                  SOURCES ${gpu_cases} ${cuda_tests}/cublas.cu ${cuda_tests}/stream.cu)
target_link_libraries(conformance_mock PRIVATE mock_cuda)

calibrant_program(mock_faults faults.cpp LINKS mock_cuda)
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=address")
  add_test(NAME mock.faults COMMAND mock_faults)
else()
  skipped_test(mock.faults "it needs AddressSanitizer")
endif()
