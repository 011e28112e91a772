// The default executor. Its threads sleep between calls, and it starts new ones after a fork.
#pragma once

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include <calibrant/core/executor.hpp>

namespace calibrant::detail {

/// Worker threads that help their one caller through a list of tasks.
class crew {
 public:
  crew() = default;
  crew(const crew&) = delete;
  crew& operator=(const crew&) = delete;

  ~crew() {
    {
      const std::lock_guard lock(mutex_);
      dismissed_ = true;
    }
    posted_.notify_all();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(index_t count, backend::task work, index_t helpers) {
    hire(helpers);
    {
      const std::lock_guard lock(mutex_);
      work_ = &work;
      count_ = count;
      next_ = 0;
      vacancies_ = helpers;
    }
    for (index_t i = 0; i < helpers; ++i) posted_.notify_one();
    take_tasks();

    std::unique_lock lock(mutex_);
    vacancies_ = 0;  // a worker that wakes late must not join
    finished_.wait(lock, [this] { return busy_ == 0; });
  }

 private:
  void hire(index_t helpers) {
    try {
      while (static_cast<index_t>(workers_.size()) < helpers) {
        workers_.emplace_back([this] { serve(); });
      }
    } catch (const std::system_error&) {
      // At the system's limit on threads, those that we have do the work.
    }
  }

  void take_tasks() {
    for (index_t number = next_++; number < count_; number = next_++) (*work_)(number);
  }

  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      posted_.wait(lock, [this] { return dismissed_ || vacancies_ > 0; });
      if (dismissed_) return;
      --vacancies_;
      ++busy_;
      lock.unlock();
      take_tasks();
      lock.lock();
      if (--busy_ == 0) finished_.notify_one();
    }
  }

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable finished_;
  std::vector<std::thread> workers_;
  const backend::task* work_ = nullptr;
  index_t count_ = 0;
  std::atomic<index_t> next_ = 0;
  index_t vacancies_ = 0;
  index_t busy_ = 0;
  bool dismissed_ = false;
};

class thread_pool final : public backend::executor {
 public:
  /// 0 is one thread for each processor.
  explicit thread_pool(int threads) : threads_(threads) {}
  ~thread_pool() override { abandon_crew_of_parent(); }

  void run(index_t count, backend::task work) override {
    abandon_crew_of_parent();
    if (!crew_) {
      crew_ = std::make_unique<crew>();
      owner_ = getpid();
      if (threads_ == 0) threads_ = std::thread::hardware_concurrency();
    }
    crew_->run(count, work, (count < threads_ ? count : threads_) - 1);
  }

 private:
  /// A forked child has the crew's memory but not its threads, so it can neither use nor join it.
  void abandon_crew_of_parent() {
    if (crew_ && owner_ != getpid()) static_cast<void>(crew_.release());
  }

  index_t threads_;
  std::unique_ptr<crew> crew_;
  pid_t owner_ = 0;
};

}  // namespace calibrant::detail
