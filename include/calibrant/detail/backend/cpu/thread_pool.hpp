// The default executor. Its threads sleep between calls, and it starts new ones after a fork.
// It calls POSIX itself, since <thread> and its companions add a tenth to a user's build.
#pragma once

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <vector>

#include <calibrant/core/executor.hpp>
#include <calibrant/core/math.hpp>

namespace calibrant::detail {

/// Worker threads that help their one caller through a list of tasks.
class crew {
 public:
  crew() = default;
  crew(const crew&) = delete;
  crew& operator=(const crew&) = delete;

  ~crew() {
    pthread_mutex_lock(&mutex_);
    dismissed_ = true;
    pthread_mutex_unlock(&mutex_);
    pthread_cond_broadcast(&posted_);
    for (const pthread_t worker : workers_) pthread_join(worker, nullptr);
    pthread_cond_destroy(&posted_);
    pthread_cond_destroy(&finished_);
    pthread_mutex_destroy(&mutex_);
  }

  void run(index_t count, backend::task work, index_t helpers) {
    hire(helpers);
    pthread_mutex_lock(&mutex_);
    work_ = &work;
    count_ = count;
    next_ = 0;
    vacancies_ = helpers;
    pthread_mutex_unlock(&mutex_);
    for (index_t i = 0; i < helpers; ++i) pthread_cond_signal(&posted_);
    take_tasks();

    pthread_mutex_lock(&mutex_);
    vacancies_ = 0;  // a worker that wakes late must not join
    while (busy_ > 0) pthread_cond_wait(&finished_, &mutex_);
    pthread_mutex_unlock(&mutex_);
  }

 private:
  /// At the system's limit on threads, those that we have do the work.
  void hire(index_t helpers) {
    while (static_cast<index_t>(workers_.size()) < helpers) {
      if (pthread_create(&workers_.emplace_back(), nullptr, serve, this) != 0)
        return workers_.pop_back();
    }
  }

  void take_tasks() {
    for (index_t number = next_++; number < count_; number = next_++) (*work_)(number);
  }

  static void* serve(void* employer) {
    crew& own = *static_cast<crew*>(employer);
    pthread_mutex_lock(&own.mutex_);
    while (!own.dismissed_) {
      if (own.vacancies_ == 0) {
        pthread_cond_wait(&own.posted_, &own.mutex_);
        continue;
      }
      --own.vacancies_;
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
  std::vector<pthread_t> workers_;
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
      if (threads_ == 0) threads_ = sysconf(_SC_NPROCESSORS_ONLN);
    }
    crew_->run(count, work, math::max<index_t>(math::min(count, threads_) - 1, 0));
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
