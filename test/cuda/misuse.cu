// Programs that nvcc must refuse, with no flag beyond the standard. See ../misuse/misuse.cpp.
#include <vector>

#include <calibrant/backend/cuda.cuh>
#include <calibrant/pipeline.hpp>

using namespace calibrant;

struct doubled {
  using reads = columns<column::reward>;
#if MISUSE == 1  // calling a __host__ function
  double reward(double given) const {
    return 2 * given;
  }
#else
  CALIBRANT_HOST_DEVICE double reward(double given) const {
    return 2 * given;
  }
#endif
};

void misuse(backend::cuda& on, view<float, device_memory> input, view<float, device_memory> output,
            [[maybe_unused]] std::vector<float>& on_host) {
#if MISUSE == 2  // is not in this back end's memory space
  pipeline(doubled{})(on, batch(column::reward = on_host), output).get();
#else
  pipeline(doubled{})(on, batch(column::reward = input), output).get();
#endif
}
