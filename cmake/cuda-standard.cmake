# Asks nvcc for C++20 wherever TARGET is used. CMake knows how only from 3.25.2.
function(calibrant_require_cuda_20 target)
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_OPTIONS
                 $<BUILD_INTERFACE:$<$<COMPILE_LANG_AND_ID:CUDA,NVIDIA>:-std=c++20>>)
  else()
    set_property(TARGET ${target} APPEND PROPERTY INTERFACE_COMPILE_FEATURES
                 $<BUILD_INTERFACE:cuda_std_20>)
  endif()
endfunction()
