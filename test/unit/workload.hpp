// TRAC and token statistics on enough data to need threads, for tests of the CPU back end.
#pragma once

#include <vector>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/core/group_index.hpp>

class workload {
 public:
  workload();

  /// Returns every output and diagnostic. This form allocates nothing itself.
  const std::vector<float>& run(calibrant::backend::cpu& on,
                                calibrant::group_index<calibrant::backend::cpu>& groups);
  std::vector<float> run(calibrant::backend::cpu& on);

 private:
  std::vector<int> groups_;
  std::vector<float> rewards_;
  std::vector<float> logprobs_;
  std::vector<float> teacher_;
  std::vector<float> entropy_;
  std::vector<float> outputs_;
};
