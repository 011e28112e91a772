// The default executor. Its threads sleep between calls, and it starts new ones after a fork.
// It calls POSIX itself, since <thread> and its companions add a tenth to a user's build.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstring>
#include <memory>
#include <vector>

#include <calibrant/core/executor.hpp>
#include <calibrant/core/math.hpp>
#include <calibrant/detail/base/message.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The processors that one cgroup's quota pays for, rounded up, or `most` if that is fewer.
/// Version 2 has the quota and its period in one file, and version 1 in two.
__attribute__((cold, noinline)) inline index_t within_quota(const char* cgroup, index_t most) {
  long long numbers[2] = {};  // with no quota, the first is "max" or -1
  int count = 0;
  for (const char* name : {"/cpu.max", "/cpu.cfs_quota_us", "/cpu.cfs_period_us"}) {
    std::FILE* const file = std::fopen(message(cgroup, name).c_str(), "r");
    if (file == nullptr) continue;
    while (count < 2 && std::fscanf(file, "%lld", &numbers[count]) == 1) ++count;
    std::fclose(file);
  }
  const auto [quota, period] = numbers;
  return quota > 0 && period > 0 ? math::min(divide_up(quota, period), most) : most;
}

/// The same for this process's cgroups and all above them. A container may see its host's path for
/// a cgroup that is mounted as the root, which the walk up also finds. Tests give another `root`.
__attribute__((cold, noinline)) inline index_t within_quotas(index_t most, const char* root = "") {
  std::FILE* const cgroups = std::fopen(message(root, "/proc/self/cgroup").c_str(), "r");
  if (cgroups == nullptr) return most;
  // Each line is "id:controllers:path", and that of version 2 names no controller.
  for (char line[4096]; std::fgets(line, sizeof line, cgroups) != nullptr;) {
    const auto has = [&](const char* part) { return std::strstr(line, part) != nullptr; };
    const bool is_version_1 = has(":cpu:") || has(":cpu,") || has(",cpu:");
    char* const path = std::strchr(line, '/');
    if (path == nullptr || !(is_version_1 || has("0::/"))) continue;
    const char* const mount = is_version_1 ? "/sys/fs/cgroup/cpu" : "/sys/fs/cgroup";
    for (char* end = std::strchr(path, '\n'); end != nullptr; end = std::strrchr(path, '/')) {
      *end = '\0';
      most = within_quota(message(root, mount, std::string_view(path)).c_str(), most);
    }
  }
  std::fclose(cgroups);
  return most;
}

/// How many threads can run at once, by the affinity mask and the container's quota.
inline index_t usable_processors() {
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    return within_quotas(CPU_COUNT(&allowed));
#endif
  return within_quotas(sysconf(_SC_NPROCESSORS_ONLN));
}

/// Worker threads that help their one caller through a list of tasks.
class worker_threads {
 public:
  worker_threads() = default;
  worker_threads(const worker_threads&) = delete;
  worker_threads& operator=(const worker_threads&) = delete;

  ~worker_threads() {
    pthread_mutex_lock(&mutex_);
    stopping_ = true;
    pthread_mutex_unlock(&mutex_);
    pthread_cond_broadcast(&posted_);
    for (const pthread_t worker : handles_) pthread_join(worker, nullptr);
    pthread_cond_destroy(&posted_);
    pthread_cond_destroy(&finished_);
    pthread_mutex_destroy(&mutex_);
  }

  void run(index_t count, backend::task work, index_t helpers) {
    grow_to(helpers);
    pthread_mutex_lock(&mutex_);
    work_ = &work;
    count_ = count;
    next_ = 0;
    free_slots_ = helpers;
    pthread_mutex_unlock(&mutex_);
    for (index_t i = 0; i < helpers; ++i) pthread_cond_signal(&posted_);
    take_tasks();

    pthread_mutex_lock(&mutex_);
    free_slots_ = 0;  // a worker that wakes late must not join
    while (busy_ > 0) pthread_cond_wait(&finished_, &mutex_);
    pthread_mutex_unlock(&mutex_);
  }

 private:
  /// If the system refuses another thread, the existing ones do the work.
  void grow_to(index_t helpers) {
    while (static_cast<index_t>(handles_.size()) < helpers) {
      if (pthread_create(&handles_.emplace_back(), nullptr, serve, this) != 0)
        return handles_.pop_back();
    }
  }

  void take_tasks() {
    for (index_t number = next_++; number < count_; number = next_++) (*work_)(number);
  }

  static void* serve(void* self) {
    auto& own = *static_cast<worker_threads*>(self);
    pthread_mutex_lock(&own.mutex_);
    while (!own.stopping_) {
      if (own.free_slots_ == 0) {
        pthread_cond_wait(&own.posted_, &own.mutex_);
        continue;
      }
      --own.free_slots_;
      ++own.busy_;
      pthread_mutex_unlock(&own.mutex_);
      own.take_tasks();
      pthread_mutex_lock(&own.mutex_);
      if (--own.busy_ == 0) pthread_cond_signal(&own.finished_);
    }
    pthread_mutex_unlock(&own.mutex_);
    return nullptr;
  }

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t posted_ = PTHREAD_COND_INITIALIZER;
  pthread_cond_t finished_ = PTHREAD_COND_INITIALIZER;
  std::vector<pthread_t> handles_;
  const backend::task* work_ = nullptr;
  index_t count_ = 0;
  std::atomic<index_t> next_ = 0;
  index_t free_slots_ = 0;
  index_t busy_ = 0;
  bool stopping_ = false;
};

class thread_pool final : public backend::executor {
 public:
  /// 0 asks for `usable_processors`, which are counted when the threads start.
  explicit thread_pool(int threads) : wanted_(threads) {}
  ~thread_pool() override { abandon_workers_of_parent(); }

  void run(index_t count, backend::task work) override {
    abandon_workers_of_parent();
    if (!workers_) {
      workers_ = std::make_unique<worker_threads>();
      owner_ = getpid();
      threads_ = wanted_ > 0 ? wanted_ : usable_processors();
    }
    workers_->run(count, work, math::max<index_t>(math::min(count, threads_) - 1, 0));
  }

 private:
  /// A forked child has the workers' memory but not their threads, so it cannot use or join them.
  void abandon_workers_of_parent() {
    if (workers_ && owner_ != getpid()) static_cast<void>(workers_.release());
  }

  index_t wanted_;
  index_t threads_ = 1;
  std::unique_ptr<worker_threads> workers_;
  pid_t owner_ = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
