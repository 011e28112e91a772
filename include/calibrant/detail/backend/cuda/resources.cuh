// Owners of CUDA's memory and events.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

#include <cuda_runtime.h>

#include <calibrant/core/result.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// A failure of CUDA itself: no device, no memory, or an earlier kernel's fault.
class cuda_error : public std::runtime_error {
 public:
  /// The library makes these.
  cuda_error(cudaError_t code, const char* action)
      : std::runtime_error(detail::message("cannot ", action, ": ", cudaGetErrorString(code))),
        code_(code) {}

  /// What CUDA returned.
  [[nodiscard]] cudaError_t code() const noexcept { return code_; }

 private:
  cudaError_t code_;
};

namespace detail {

inline void check_cuda(cudaError_t code, const char* action) {
  if (code == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or the next caller to ask would take it for its own
  throw cuda_error(code, action);
}

/// Lets this thread allocate while a graph is being captured.
class allocation_scope {
 public:
  allocation_scope() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  ~allocation_scope() { static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  allocation_scope(const allocation_scope&) = delete;
  allocation_scope& operator=(const allocation_scope&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

template <auto Release>
struct cuda_deleter {
  template <class T>
  void operator()(T* owned) const {
    static_cast<void>(Release(owned));
  }
};

using device_allocator = std::function<std::shared_ptr<void>(std::size_t bytes)>;

class device_buffer {
 public:
  device_buffer() = default;
  device_buffer(std::size_t size, const device_allocator& allocate) : size_(size) {
    if (size == 0) return;
    const allocation_scope allowed;
    void* plain = nullptr;
    if (!allocate) check_cuda(cudaMalloc(&plain, size), "allocate GPU memory");
    bytes_ = allocate ? allocate(size) : std::shared_ptr<void>(plain, cuda_deleter<cudaFree>{});
    if (bytes_ == nullptr) throw cuda_error(cudaErrorMemoryAllocation, "allocate GPU memory");
  }

  [[nodiscard]] std::byte* data() const { return static_cast<std::byte*>(bytes_.get()); }
  [[nodiscard]] std::size_t size() const { return size_; }

 private:
  std::shared_ptr<void> bytes_;
  std::size_t size_ = 0;
};

/// Pinned memory that a call's report is copied to, and the event that says when.
class mailbox {
 public:
  explicit mailbox(bool for_graph) : for_graph_(for_graph) {
    const allocation_scope allowed;
    report* pinned = nullptr;
    check_cuda(cudaMallocHost(&pinned, sizeof(report)), "allocate pinned memory");
    delivered_.reset(pinned);
    delivered_->status = never_ran;
    cudaEvent_t event = nullptr;
    check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
    arrived_.reset(event);
  }

  [[nodiscard]] bool for_graph() const { return for_graph_; }

  void post(const report* on_device, cudaStream_t stream) {
    check_cuda(cudaMemcpyAsync(delivered_.get(), on_device, sizeof(report), cudaMemcpyDeviceToHost,
                               stream),
               "copy a call's report");
    // An external event is recorded by each launch of the graph, and the host may wait for it.
    check_cuda(
        cudaEventRecordWithFlags(arrived_.get(), stream,
                                 for_graph_ ? cudaEventRecordExternal : cudaEventRecordDefault),
        "record an event");
  }

  [[nodiscard]] const report& wait() const {
    check_cuda(cudaEventSynchronize(arrived_.get()), "wait for a call");
    if (delivered_->status == never_ran) fail("this call was captured in a graph that has not run");
    return *delivered_;
  }

 private:
  /// A status that no check can report.
  static constexpr status_word never_ran = no_fault - 1;

  bool for_graph_;
  std::unique_ptr<report, cuda_deleter<cudaFreeHost>> delivered_;
  std::unique_ptr<CUevent_st, cuda_deleter<cudaEventDestroy>> arrived_;
};

/// The mailboxes of one stream.
class mailbox_pool {
 public:
  mailbox_pool() {
    constexpr int results_held_at_once = 8;
    for (int i = 0; i < results_held_at_once; ++i) add(false);
  }

  /// Finds a mailbox that no result holds. A copy into it may still be queued, but the stream keeps
  /// the order. A graph can run at any time, so it gets a mailbox of its own.
  std::shared_ptr<mailbox> take(bool for_graph) {
    for (const auto& box : boxes_) {
      if (!for_graph && !box->for_graph() && box.use_count() == 1) return box;
    }
    return add(for_graph);
  }

 private:
  std::shared_ptr<mailbox> add(bool for_graph) {
    return boxes_.emplace_back(std::make_shared<mailbox>(for_graph));
  }

  std::vector<std::shared_ptr<mailbox>> boxes_;
};

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
