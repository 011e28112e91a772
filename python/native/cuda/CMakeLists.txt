# The same methods again, for the GPU. A directory of its own, because a source file's language is
# set by directory.
set(CMAKE_CUDA_FLAGS_RELEASE -O1)
set_source_files_properties(${methods} PROPERTIES LANGUAGE CUDA)
add_library(gpu_methods OBJECT ${methods} torch_memory.cpp)
set_target_properties(gpu_methods PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD OFF
                      CUDA_VISIBILITY_PRESET hidden CXX_VISIBILITY_PRESET hidden)
get_target_property(extension_libraries _native LINK_LIBRARIES)
target_link_libraries(gpu_methods PRIVATE ${extension_libraries})
target_link_libraries(_native PRIVATE gpu_methods)
list(JOIN cards " " cards)
target_compile_definitions(_native PRIVATE CALIBRANT_CUDA_ARCHITECTURES="${cards}")
