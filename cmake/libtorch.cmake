# The target libtorch, from the directory CALIBRANT_LIBTORCH. find_package(Torch) would demand a
# whole CUDA toolkit with PyPI's wheel, though these programs link only its CPU part.
add_library(libtorch INTERFACE)
set(torch_headers ${CALIBRANT_LIBTORCH}/include ${CALIBRANT_LIBTORCH}/include/torch/csrc/api/include)
target_include_directories(libtorch SYSTEM INTERFACE ${torch_headers})
foreach(name torch_cpu c10)
  find_library(${name}_library ${name} PATHS ${CALIBRANT_LIBTORCH}/lib NO_DEFAULT_PATH NO_CACHE REQUIRED)
  target_link_libraries(libtorch INTERFACE ${${name}_library})
endforeach()
