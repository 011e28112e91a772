// The CPU back end's threads: the same bits, a replaceable executor, and safety after fork.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <map>
#include <memory>
#include <string>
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

/// How many of 16 processors are left on a machine that has these files.
index_t allowed_by(const std::string& cgroups, const std::map<std::string, std::string>& files) {
  const auto root = std::filesystem::temp_directory_path() / ("cgroups" + std::to_string(getpid()));
  std::filesystem::create_directories(root / "proc/self");
  std::ofstream(root / "proc/self/cgroup") << cgroups;
  for (const auto& [name, text] : files) {
    const auto file = root / "sys/fs/cgroup" / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file) << text << '\n';
  }
  const index_t allowed = detail::within_quotas(16, root.c_str());
  std::filesystem::remove_all(root);
  return allowed;
}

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

TEST_CASE("the default number of threads follows the tightest CPU quota") {
  CHECK(allowed_by("", {}) == 16);
  CHECK(allowed_by("0::/\n", {{"cpu.max", "max 100000"}}) == 16);
  CHECK(allowed_by("0::/\n", {{"cpu.max", "150000 100000"}}) == 2);
  CHECK(allowed_by("0::/\n", {{"cpu.max", "1000 100000"}}) == 1);
  CHECK(allowed_by("0::/\n", {{"cpu.max", "6400000 100000"}}) == 16);
  CHECK(allowed_by("0::/pod/job\n", {{"pod/job/cpu.max", "500000 100000"},
                                     {"pod/cpu.max", "150000 50000"},
                                     {"other/cpu.max", "100000 100000"}}) == 3);

  const std::string version_1 = "5:cpuset:/other\n4:cpu,cpuacct:/docker/job\n0::/\n";
  const auto quota_in = [&](const std::string& cgroup, const char* quota) {
    return allowed_by(version_1, {{cgroup + "/cpu.cfs_quota_us", quota},
                                  {cgroup + "/cpu.cfs_period_us", "100000"}});
  };
  CHECK(quota_in("cpu/docker/job", "400000") == 4);
  CHECK(quota_in("cpu/docker/job", "-1") == 16);
  CHECK(quota_in("cpu/other", "400000") == 16);
  CHECK(quota_in("cpu", "400000") == 4);  // as the container itself sees it
}

#ifdef __linux__
TEST_CASE("a caller that may use one processor starts no thread") {
  const auto count_threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto started = [&] {
    cpu_set_t one{};
    CPU_SET(static_cast<std::size_t>(sched_getcpu()), &one);
    sched_setaffinity(0, sizeof one, &one);
    backend::cpu on;
    const auto before = count_threads();
    workload().run(on);
    return count_threads() - before;
  };
  // A thread of an earlier case may still be leaving the list.
  CHECK(std::async(std::launch::async, started).get() <= 0);
}
#endif
