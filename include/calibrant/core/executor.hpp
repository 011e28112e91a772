// Where the CPU back end gets its threads.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::backend {

/// A reference to a function of a task's number. It does not throw.
class task {
 public:
  /// The function must outlive the task.
  template <class Function>
  explicit task(const Function* function)
      : function_(function), invoke_([](const void* erased, index_t number) {
          (*static_cast<const Function*>(erased))(number);
        }) {}

  /// Runs the task of this number.
  void operator()(index_t number) const noexcept { invoke_(function_, number); }

 private:
  const void* function_;
  void (*invoke_)(const void*, index_t);
};

/// Derive from this to run on threads of your own, such as OpenMP's or TBB's.
class executor {
 public:
  executor() = default;
  executor(const executor&) = delete;
  executor& operator=(const executor&) = delete;
  virtual ~executor() = default;

  /// Calls `work(0)` to `work(count - 1)`, in any order and on any threads, and waits for them.
  virtual void run(index_t count, task work) = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::backend
