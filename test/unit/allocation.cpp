// A warm call allocates nothing. A program of its own, because it replaces operator new.
#include <atomic>
#include <cstdlib>
#include <new>

#include <calibrant/adapt/eigen.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/pipeline.hpp>

#include "catch.hpp"
#include "workload.hpp"

namespace {
std::atomic<long> allocations = 0;
}

// Out of line, or GCC sees `free` meet `new` and warns.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes + 1)) return memory;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  std::free(memory);
}

[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}

TEST_CASE("a warm call allocates nothing") {
  calibrant::backend::cpu on({.threads = 3});
  calibrant::group_index groups(on, calibrant::fixed_groups{1, 1});
  workload work;

  const long at_start = allocations;
  work.run(on, groups);
  const long cold = allocations;
  work.run(on, groups);
  const long warm = allocations;
  CHECK(cold > at_start);
  CHECK(warm == cold);
}

TEST_CASE("nor does one on a matrix of rewards, whose groups it works out itself") {
  using namespace calibrant;
  backend::cpu on;
  const Eigen::MatrixXf rewards = Eigen::MatrixXf::Identity(500, 8);
  Eigen::MatrixXf advantages(500, 8);
  const auto count_call = [&] {
    const long before = allocations;
    pipeline(advantage::dr_grpo{})(on, batch(column::reward = rewards), advantages).get();
    return allocations - before;
  };
  CHECK(count_call() > 0);
  CHECK(count_call() == 0);
}
