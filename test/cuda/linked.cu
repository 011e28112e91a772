// The second unit of link/first.cpp, built by nvcc: both compilers must agree on every type.
#include <calibrant/backend/cuda.cuh>

#include "../link/second.cpp"
