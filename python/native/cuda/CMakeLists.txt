# The same methods again, for the GPU. A directory of its own, because a source file's language is
# set by directory.
set(CMAKE_CUDA_FLAGS_RELEASE -O1)
set_source_files_properties(${methods} PROPERTIES LANGUAGE CUDA)
add_library(gpu_methods OBJECT ${methods})
set_target_properties(gpu_methods PROPERTIES POSITION_INDEPENDENT_CODE ON CUDA_VISIBILITY_PRESET hidden)
target_link_libraries(gpu_methods PRIVATE calibrant::calibrant)
target_link_libraries(_native PRIVATE gpu_methods)
target_compile_definitions(_native PRIVATE CALIBRANT_HAS_CUDA)
