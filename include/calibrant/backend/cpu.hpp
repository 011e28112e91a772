// The CPU back end. A call does its work before it returns.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>

#include <calibrant/backend/cpu/team.hpp>
#include <calibrant/backend/cpu/thread_pool.hpp>
#include <calibrant/core/result.hpp>
#include <calibrant/detail/arena.hpp>
#include <calibrant/ranks/collective.hpp>

namespace calibrant {
namespace backend {

struct cpu_settings {
  /// The most threads to use, the caller's included. 0 is one for each processor.
  int threads = 0;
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

  struct receipt {
    report outcome;
    [[nodiscard]] const report& wait() const { return outcome; }
  };

  explicit cpu_runtime(const backend::cpu_settings& settings)
      : settings_(settings), pool_(settings.threads) {
    check_setting("cpu_settings::threads", settings.threads, accepts::non_negative);
    check_setting("cpu_settings::grain", static_cast<double>(settings.grain), accepts::positive);
    if (!available(settings.isa)) {
      fail("cpu_settings::isa is ", name(settings.isa), ", which this processor lacks");
    }
  }

  [[nodiscard]] const backend::cpu_settings& settings() const { return settings_; }
  [[nodiscard]] std::size_t scratch_bytes() const { return arena_.capacity(); }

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
  void* scratch(std::size_t bytes) { return arena_.take(bytes, make_buffer); }

  template <class Kernel>
  void launch(index_t count, index_t work, gate entry, const Kernel& kernel) {
    if (!entry.open()) return;
    const bool serial = settings_.threads == 1 && settings_.executor == nullptr;
    const index_t step = serial ? count : divide_up(settings_.grain, std::max<index_t>(work, 1));
    const auto run_chunk = [&](index_t chunk) {
      const index_t end = std::min(count, (chunk + 1) * step);
      for (index_t i = chunk * step; i < end; ++i) kernel(i);
    };
    run_chunks(divide_up(count, step), backend::task(&run_chunk));
  }

  template <class Kernel>
  void launch_teams(index_t count, index_t work, gate entry, const Kernel& kernel) {
    launch(count, work, entry, [&, team = cpu_team{settings_.isa}](index_t i) { kernel(team, i); });
  }

  template <class Key, class Less>
  static void sort(Key* keys, index_t count, const Less& less) {
    if (!std::is_sorted(keys, keys + count, less)) std::sort(keys, keys + count, less);
  }

 private:
  void run_chunks(index_t chunks, backend::task work) {
    if (chunks == 1) return work(0);
    (settings_.executor != nullptr ? *settings_.executor : pool_).run(chunks, work);
  }

  backend::cpu_settings settings_;
  thread_pool pool_;
  arena<buffer> arena_;
  report report_{};
};

}  // namespace detail

namespace backend {

/// Owns the threads and scratch memory of its calls, so keep it for the next: a warm call allocates
/// nothing. It serves one call at a time; give each calling thread its own.
class cpu {
 public:
  using space = host_memory;
  using runtime_type = detail::cpu_runtime;

  cpu() : cpu(cpu_settings{}) {}
  explicit cpu(const cpu_settings& settings) : runtime_(settings) {}

  [[nodiscard]] const cpu_settings& settings() const { return runtime_.settings(); }
  [[nodiscard]] std::size_t scratch_bytes() const { return runtime_.scratch_bytes(); }

  /// For the library's engines.
  runtime_type& runtime() { return runtime_; }

 private:
  runtime_type runtime_;
};

}  // namespace backend
}  // namespace calibrant
