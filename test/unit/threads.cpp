// The CPU back end's threads: the same bits, a replaceable executor, and safety after fork.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <memory>
#include <vector>

#include "catch.hpp"
#include "workload.hpp"

using namespace calibrant;

namespace {

std::vector<float> run_with(const backend::cpu_settings& settings) {
  backend::cpu on(settings);
  return workload().run(on);
}

struct backwards final : backend::executor {
  int calls = 0;

  void run(index_t count, backend::task work) override {
    ++calls;
    while (count > 0) work(--count);
  }
};

}  // namespace

TEST_CASE("results are the same bits for any number of threads") {
  const std::vector<float> serial = run_with({.threads = 1});
  for (const int threads : {0, 2, 3, 7}) {
    CHECK((run_with({.threads = threads}) == serial));
    CHECK((run_with({.threads = threads, .grain = 1}) == serial));
  }
}

TEST_CASE("a caller's executor gets the large work, and none of the small") {
  backwards executor;
  CHECK((run_with({.executor = &executor, .grain = 1 << 30}) == run_with({.threads = 1})));
  CHECK(executor.calls == 0);
  CHECK((run_with({.executor = &executor}) == run_with({.threads = 1})));
  CHECK(executor.calls == 3);  // TRAC's two passes, and the logits
}

TEST_CASE("several threads can call at once, each with its own back end") {
  const auto call = [] { return run_with({.threads = 2, .grain = 64}); };
  auto first = std::async(std::launch::async, call);
  auto second = std::async(std::launch::async, call);
  const std::vector<float> serial = run_with({.threads = 1});
  CHECK((first.get() == serial));
  CHECK((second.get() == serial));
}

TEST_CASE("a back end whose threads have started works after fork", "[fork]") {
  auto on = std::make_unique<backend::cpu>(backend::cpu_settings{.threads = 3});
  auto unused = std::make_unique<backend::cpu>(backend::cpu_settings{.threads = 3});
  workload work;
  const std::vector<float> before = work.run(*on);
  work.run(*unused);

  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // a hang must fail the test
    const bool same = work.run(*on) == before;
    on.reset();
    unused.reset();
    _exit(same ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK((work.run(*on) == before));
}
