find_package(benchmark REQUIRED)
find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(xtensor REQUIRED)

# What the library is measured against gets every help from the compiler. The library gets none.
add_library(rivals STATIC rivals/eigen.cpp rivals/plain.cpp rivals/xtensor.cpp)
target_link_libraries(rivals PRIVATE calibrant_development Eigen3::Eigen xtensor)
target_compile_options(rivals PRIVATE -O3 -march=native -Wno-maybe-uninitialized
                                      $<$<CXX_COMPILER_ID:Clang>:-Wno-unknown-warning-option>)

calibrant_program(benchmarks intervals.cpp jobs.cpp logits.cpp shapes.cpp tokens.cpp turns.cpp
                  LINKS rivals benchmark::benchmark nlohmann_json::nlohmann_json)
