add_library(gpu_jobs MODULE jobs.cu)
target_link_libraries(gpu_jobs PRIVATE calibrant_development)
set_target_properties(gpu_jobs PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
