// The suite on the GPU's algorithms, without a GPU. As on a stream, work is only queued until
// something waits for it. Each piece of memory is a poisoned allocation of its exact size, so the
// sanitizers see every stray access.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <calibrant/detail/backend/warp/sort.hpp>
#include <calibrant/detail/engine/group_sort.hpp>

#include "emulated_warp.hpp"
#include "variant.hpp"

namespace conformance {

class emulated_runtime : public calibrant::detail::joinable {
  using index_t = calibrant::index_t;
  using report = calibrant::detail::report;
  using launch_guard = calibrant::detail::launch_guard;

 public:
  static constexpr index_t logit_slice_length = calibrant::detail::warp_slice_length;
  /// Short, so that the samples' rows are cut.
  static constexpr index_t scan_part_length = 2000;
  static constexpr bool transposes = false;

  class buffer {
   public:
    buffer() = default;
    explicit buffer(std::size_t size) : bytes_(new std::byte[size]), size_(size) {
      std::fill_n(data(), size, std::byte{0xfe});
    }
    [[nodiscard]] std::byte* data() const { return bytes_.get(); }
    [[nodiscard]] std::size_t size() const { return size_; }

   private:
    /// Like cudaFree, it waits.
    struct release {
      void operator()(const std::byte* bytes) const {
        synchronize();
        delete[] bytes;
      }
    };
    std::unique_ptr<std::byte, release> bytes_;
    std::size_t size_ = 0;
  };

  struct receipt {
    std::shared_ptr<report> outcome;
    [[nodiscard]] const report& wait() const {
      synchronize();
      return *outcome;
    }
  };

  static void synchronize() {
    for (const auto& work : std::exchange(queue(), {})) work();
  }

  report* begin_call() {
    // The last call's scratch memory goes once its work is done.
    queue().emplace_back([last = std::exchange(scratch_, {}), outcome = outcome_] {});
    outcome_ = std::make_shared<report>(report{calibrant::detail::no_fault, {}});
    return outcome_.get();
  }

  [[nodiscard]] receipt end_call() const { return {outcome_}; }

  static buffer make_buffer(std::size_t bytes) { return buffer(bytes); }
  static void upload(void* to, const void* from, std::size_t bytes) {
    std::memcpy(to, from, bytes);
  }

  static void download(void* to, const void* from, std::size_t bytes) {
    synchronize();
    upload(to, from, bytes);
  }

  void* scratch(std::size_t bytes) {
    return scratch_.emplace_back(std::make_shared<std::vector<std::byte>>(bytes, std::byte{0xfe}))
        ->data();
  }

  [[nodiscard]] std::size_t scratch_bytes() const {
    std::size_t bytes = 0;
    for (const auto& piece : scratch_) bytes += piece->size();
    return bytes;
  }
  void release_scratch() {
    synchronize();
    scratch_.clear();
  }

  template <class Kernel>
  static void launch(index_t count, index_t /*work*/, launch_guard entry, const Kernel& kernel) {
    static_assert(std::is_trivially_copyable_v<Kernel> && sizeof kernel <= 4000,
                  "a kernel travels to the GPU as at most 4 KiB of parameters");
    queue().emplace_back([=] {
      for (index_t turn = 0; turn < count; ++turn) {
        if (entry.open()) kernel(emulated_warp::backwards ? count - 1 - turn : turn);
      }
    });
  }

  template <class Kernel>
  static void launch_teams(index_t count, index_t work, launch_guard entry, const Kernel& kernel) {
    launch(count, work, entry,
           [kernel](index_t i) { kernel(calibrant::detail::warp_team<emulated_warp>{}, i); });
  }

  template <class Key, class Less>
  void sort(Key* keys, index_t count, const Less& less) {
    const launch_guard entry{&outcome_->status, calibrant::detail::no_fault};
    calibrant::detail::merge_sort(*this, entry, keys, count, less);
  }

 private:
  static std::vector<std::function<void()>>& queue() {
    static std::vector<std::function<void()>> pending;
    return pending;
  }

  std::vector<std::shared_ptr<std::vector<std::byte>>> scratch_;
  std::shared_ptr<report> outcome_;
};

class backend_type {
 public:
  using space = calibrant::device_memory;
  using runtime_type = emulated_runtime;

  [[nodiscard]] std::size_t scratch_bytes() const { return runtime_.scratch_bytes(); }
  void release_scratch() { runtime_.release_scratch(); }

 private:
  friend calibrant::detail::access;
  runtime_type runtime_;
};

inline std::vector<variant<backend_type>> variants() {
  std::vector<variant<backend_type>> all;
  for (const bool backwards : {false, true}) {
    all.push_back({backwards ? "warp-backwards" : "warp-forwards", "", [=] {
                     emulated_warp::backwards = backwards;
                     return std::make_unique<backend_type>();
                   }});
  }
  return all;
}

inline void copy_bytes(backend_type& /*on*/, void* target, const void* source, std::size_t bytes) {
  emulated_runtime::synchronize();
  std::memcpy(target, source, bytes);
}

}  // namespace conformance
