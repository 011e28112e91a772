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
  /// 0 is one thread for each processor.
  explicit thread_pool(int threads) : threads_(threads) {}
  ~thread_pool() override { abandon_workers_of_parent(); }

  void run(index_t count, backend::task work) override {
    abandon_workers_of_parent();
    if (!workers_) {
      workers_ = std::make_unique<worker_threads>();
      owner_ = getpid();
      if (threads_ == 0) threads_ = sysconf(_SC_NPROCESSORS_ONLN);
    }
    workers_->run(count, work, math::max<index_t>(math::min(count, threads_) - 1, 0));
  }

 private:
  /// A forked child has the workers' memory but not their threads, so it cannot use or join them.
  void abandon_workers_of_parent() {
    if (workers_ && owner_ != getpid()) static_cast<void>(workers_.release());
  }

  index_t threads_;
  std::unique_ptr<worker_threads> workers_;
  pid_t owner_ = 0;
};

}  // namespace calibrant::detail
