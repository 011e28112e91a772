// The other ranks, as a call sees them within `across`.
// The back end carries them, because only two loops look beyond one row: the one that gathers a
// group, and the one that merges summaries. Joining the ranks there serves every policy.
#pragma once

#include <cstddef>
#include <exception>
#include <string>
#include <string_view>

#include <calibrant/config.hpp>
#include <calibrant/detail/base/message.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Every rank's bytes in their order, of which this rank's start at `first_own`.
struct exchanged {
  std::string bytes;
  index_t first_own = 0;
};

class communicator {
 public:
  explicit communicator(std::size_t rank) : rank_(rank) {}
  virtual ~communicator() = default;

  [[nodiscard]] std::size_t rank() const { return rank_; }

  /// Calls may nest. Between a call's last exchange and its end, no rank may fail alone.
  virtual void begin_call() = 0;
  /// `failure` is null if it went well.
  virtual void end_call(const char* failure) = 0;
  /// The next exchange fails unless every rank has stated the same.
  virtual void agree_on(std::string_view name, std::string_view value) = 0;
  [[nodiscard]] virtual exchanged exchange(std::string_view bytes) = 0;
  /// Sums values in the back end's memory over the ranks, in place. False if the collective cannot.
  [[nodiscard]] virtual bool add_up(float* values, index_t count) = 0;

 private:
  std::size_t rank_;
};

/// The base of every runtime.
struct joinable {
  /// Null outside `across`.
  communicator* joined = nullptr;
};

/// Inside a handler: what the current exception says.
__attribute__((cold, noinline)) inline const char* current_failure() try {
  throw;
} catch (const std::exception& failure) {
  return failure.what();
} catch (...) {
  return "an exception of unknown type";
}

/// Runs a call that all ranks make. If it throws on one of them, it throws on all.
template <class Call>
auto jointly(communicator* others, const Call& call) {
  if (others != nullptr) others->begin_call();
  try {
    auto outcome = call();
    if (others != nullptr) others->end_call(nullptr);
    return outcome;
  } catch (...) {
    if (others != nullptr) others->end_call(current_failure());
    throw;
  }
}

/// While one lives, each setting that this thread checks is stated to the other ranks.
class shared_settings {
 public:
  explicit shared_settings(communicator* others) { listener = others; }
  ~shared_settings() { listener = nullptr; }
  shared_settings(const shared_settings&) = delete;
  shared_settings& operator=(const shared_settings&) = delete;

  static void state(const char* name, double value) {
    if (listener != nullptr) listener->agree_on(name, message(value));
  }

 private:
  static inline thread_local communicator* listener = nullptr;
};

template <class T>
std::string_view type_name() {
  std::string_view text = __PRETTY_FUNCTION__;
  text.remove_prefix(text.find("T = ") + 4);
  return text.substr(0, text.find_first_of(";]"));
}

/// The library's errors on this thread. One that a rank catches may have made it skip a call.
struct thrown_errors {
  index_t count;
  char last[256];

  __attribute__((cold, noinline)) void add(const char* text) {
    ++count;
    last[std::string_view(text).copy(last, sizeof last - 1)] = '\0';
  }
};

inline thread_local thrown_errors errors_of_thread{};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
