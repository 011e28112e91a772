// The CPU back end. A call does its work before it returns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <memory>

#include <calibrant/core/domain.hpp>
#include <calibrant/detail/backend/cpu/team.hpp>
#include <calibrant/detail/backend/cpu/thread_pool.hpp>
#include <calibrant/detail/base/arena.hpp>
#include <calibrant/detail/base/interrupt.hpp>
#include <calibrant/detail/engine/group_sort.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace backend {

/// The settings of `backend::cpu`.
struct cpu_settings {
  /// The most threads to use, the caller's included. 0 is one for each processor that the affinity
  /// mask and the container's CPU quota allow.
  int threads = 0;
  /// The instruction set. One that the processor lacks is an error.
  backend::isa isa = best_isa();
  /// Replaces the back end's own threads. It must outlive the back end.
  backend::executor* executor = nullptr;
  /// The least work worth a thread's while, in tokens or logits.
  index_t grain = 65536;
};

}  // namespace backend

namespace detail {

class host_buffer {
 public:
  host_buffer() = default;
  explicit host_buffer(std::size_t size) : bytes_(new std::byte[size]), size_(size) {}

  [[nodiscard]] std::byte* data() const { return bytes_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::unique_ptr<std::byte[]> bytes_;
  std::size_t size_ = 0;
};

class cpu_runtime : public joinable {
 public:
  using buffer = host_buffer;
  static constexpr index_t logit_slice_length = 32768;
  static constexpr index_t scan_part_length = 131072;
  /// Whether its teams can scan across rows.
  static constexpr bool transposes = true;

  struct receipt {
    report outcome;
    [[nodiscard]] const report& wait() const { return outcome; }
  };

  explicit cpu_runtime(const backend::cpu_settings& settings)
      : settings_(settings), pool_(settings.threads) {
    check_setting("cpu_settings::threads", settings.threads, accepts::non_negative);
    check_setting("cpu_settings::grain", static_cast<double>(settings.grain), accepts::positive);
    check_arithmetic();
    if (!available(settings.isa)) {
      fail("cpu_settings::isa is ", name(settings.isa), ", which this processor lacks");
    }
  }

  [[nodiscard]] const backend::cpu_settings& settings() const { return settings_; }
  [[nodiscard]] std::size_t scratch_bytes() const { return arena_.capacity() + head_.capacity(); }
  void release_scratch() {
    arena_.release();
    head_ = {};
  }
  head_memory<buffer>& for_head() { return head_; }

  report* begin_call() {
    arena_.rewind();
    report_.status = no_fault;
    return &report_;
  }

  [[nodiscard]] receipt end_call() const { return {report_}; }

  static buffer make_buffer(std::size_t bytes) { return buffer(bytes); }
  static void upload(void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
  }
  static void download(void* to, const void* from, std::size_t bytes) { upload(to, from, bytes); }
  __attribute__((noinline)) void* scratch(std::size_t bytes) {
    return arena_.take(bytes, make_buffer);
  }

  template <class Kernel>
  void launch(index_t count, index_t work, launch_guard entry, const Kernel& kernel) {
    launch_ranges(count, work, entry, &kernel, [](const void* erased, index_t begin, index_t end) {
      for (index_t i = begin; i < end; ++i) (*static_cast<const Kernel*>(erased))(i);
    });
  }

  template <class Kernel>
  void launch_teams(index_t count, index_t work, launch_guard entry, const Kernel& kernel) {
    launch(count, work, entry, [&, team = cpu_team{settings_.isa}](index_t i) { kernel(team, i); });
  }

  template <class Key, class Less>
  static void sort(Key* keys, index_t count, const Less& less) {
    if (!std::is_sorted(keys, keys + count, less)) std::sort(keys, keys + count, less);
  }

 private:
  /// For the parts of -ffast-math that a compiler does not let config.hpp see.
  static void check_arithmetic() {
    const volatile float stored[] = {math::missing<float>(), math::infinity<float>(), 0.25F};
    const float missing = stored[0];
    const float rounded = (stored[2] + 0x1.8p23F) - 0x1.8p23F;
    if (!math::is_missing(missing) || !(stored[1] == math::infinity<float>()) || rounded != 0)
      fail(
          "this program was compiled with a part of -ffast-math, which Calibrant cannot work with");
  }

  /// Out of line, so that it is compiled once.
  __attribute__((noinline)) void launch_ranges(index_t count, index_t work, launch_guard entry,
                                               const void* kernel,
                                               void (*run)(const void*, index_t, index_t)) {
    if (!entry.open()) return;
    const bool serial =
        settings_.threads == 1 && settings_.executor == nullptr && interrupt_hook == nullptr;
    const index_t step = serial ? count : divide_up(settings_.grain, std::max<index_t>(work, 1));
    if (step >= count) return run(kernel, 0, count);
    std::exception_ptr interruption;
    std::atomic<bool> stopped = false;
    const auto run_chunk = [&](index_t chunk) {
      if (stopped) return;
      try {
        allow_interrupt();  // on the caller's thread alone
      } catch (...) {
        interruption = std::current_exception();
        stopped = true;
      }
      run(kernel, chunk * step, std::min(count, (chunk + 1) * step));
    };
    (settings_.executor != nullptr ? *settings_.executor : pool_)
        .run(divide_up(count, step), backend::task(&run_chunk));
    if (interruption) std::rethrow_exception(interruption);
  }

  backend::cpu_settings settings_;
  thread_pool pool_;
  arena<buffer> arena_;
  head_memory<buffer> head_;
  report report_{};
};

}  // namespace detail

namespace backend {

/// Owns the threads and scratch memory of its calls, so keep it for the next: a warm call allocates
/// nothing. It serves one call at a time; give each calling thread its own.
class cpu {
 public:
  /// Its arrays lie in host memory.
  using space = host_memory;
  using runtime_type = detail::cpu_runtime;

  /// Uses every processor that it may, and the best instruction set.
  cpu() : cpu(cpu_settings{}) {}
  /// Throws `error` if a setting is out of range.
  explicit cpu(const cpu_settings& settings) : runtime_(settings) {}

  /// The settings that it was made with.
  [[nodiscard]] const cpu_settings& settings() const { return runtime_.settings(); }
  /// How much scratch memory it holds.
  [[nodiscard]] std::size_t scratch_bytes() const { return runtime_.scratch_bytes(); }
  /// Frees it all, such as after one huge call. The next call allocates again.
  void release_scratch() { runtime_.release_scratch(); }

 private:
  friend detail::access;
  runtime_type runtime_;
};

}  // namespace backend
}  // namespace calibrant::inline CALIBRANT_RELEASE
