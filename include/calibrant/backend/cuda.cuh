// The CUDA back end, for files that nvcc compiles. A call enqueues its work and returns.
#pragma once

// A policy without CALIBRANT_HOST_DEVICE would only draw a warning, and give an empty kernel.
#pragma nv_diag_error 20011, 20013, 20014, 20015

#include <cstddef>
#include <memory>
#include <utility>

#include <calibrant/detail/backend/cuda/kernels.cuh>
#include <calibrant/detail/backend/cuda/resources.cuh>
#include <calibrant/detail/backend/warp/sort.hpp>
#include <calibrant/detail/base/arena.hpp>
#include <calibrant/detail/engine/group_sort.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

class cuda_runtime : public joinable {
 public:
  using buffer = device_buffer;
  static constexpr index_t logit_slice_length = warp_slice_length;
  static constexpr index_t scan_part_length = 16384;
  static constexpr bool transposes = false;

  struct receipt {
    std::shared_ptr<mailbox> box;
    [[nodiscard]] const report& wait() const { return box->wait(); }
  };

  cuda_runtime(cudaStream_t stream, device_allocator allocate)
      : stream_(stream), device_(current_device()), allocate_(std::move(allocate)) {}

  cuda_runtime(const cuda_runtime&) = delete;
  cuda_runtime& operator=(const cuda_runtime&) = delete;

  [[nodiscard]] cudaStream_t stream() const { return stream_; }
  [[nodiscard]] std::size_t scratch_bytes() const { return arena_.capacity() + head_.capacity(); }
  void release_scratch() {
    arena_.release();
    head_ = {};
  }
  head_memory<buffer>& for_head() { return head_; }

  report* begin_call() {
    if (current_device() != device_) {
      fail("this back end was made on GPU ", device_, ", but GPU ", current_device(),
           " is current");
    }
    arena_.rewind();
    report_ = static_cast<report*>(scratch(sizeof(report)));
    static_assert(no_fault == ~status_word{0});
    check_cuda(cudaMemsetAsync(report_, 0xff, sizeof(report), stream_), "start a call");
    return report_;
  }

  /// Whether the stream is being recorded as a graph.
  [[nodiscard]] bool is_capturing() const {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    check_cuda(cudaStreamIsCapturing(stream_, &capture), "query the stream");
    return capture != cudaStreamCaptureStatusNone;
  }

  [[nodiscard]] receipt end_call() {
    const receipt pending{mailboxes_.take(is_capturing())};
    pending.box->post(report_, stream_);
    return pending;
  }

  [[nodiscard]] buffer make_buffer(std::size_t bytes) const { return {bytes, allocate_}; }
  void* scratch(std::size_t bytes) {
    return arena_.take(bytes, [this](std::size_t size) { return make_buffer(size); });
  }

  void upload(void* to, const void* from, std::size_t bytes) {
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_), "copy");
    check_cuda(cudaStreamSynchronize(stream_), "copy");
  }
  void download(void* to, const void* from, std::size_t bytes) { upload(to, from, bytes); }

  template <class Kernel>
  void launch(index_t count, index_t /*work*/, launch_guard entry, const Kernel& kernel) {
    enqueue<1>(count, entry, kernel);
  }

  template <class Kernel>
  void launch_teams(index_t count, index_t /*work*/, launch_guard entry, const Kernel& kernel) {
    enqueue<warp_size>(count, entry, kernel);
  }

  template <class Key, class Less>
  void sort(Key* keys, index_t count, const Less& less) {
    merge_sort(*this, {&report_->status, no_fault}, keys, count, less);
  }

 private:
  static int current_device() {
    int device = 0;
    check_cuda(cudaGetDevice(&device), "find a GPU");
    return device;
  }

  template <int Threads, class Kernel>
  void enqueue(index_t count, launch_guard entry, const Kernel& kernel) {
    constexpr index_t most_blocks = 0x7fffffff;
    cudaLaunchConfig_t shape{};
    shape.gridDim =
        static_cast<unsigned>(math::min(divide_up(count, block_threads / Threads), most_blocks));
    shape.blockDim = block_threads;
    shape.stream = stream_;
    check_cuda(cudaLaunchKernelEx(&shape, run_items<Threads, Kernel>, count, entry, kernel),
               "launch a kernel");
  }

  cudaStream_t stream_;
  int device_;
  device_allocator allocate_;
  mailbox_pool mailboxes_;
  arena<buffer> arena_;
  head_memory<buffer> head_;
  report* report_ = nullptr;
};

}  // namespace detail

namespace backend {

/// Works on one stream of the current device, and owns the scratch memory of its calls: a warm call
/// allocates nothing. It must outlive any graph that captured a call. Throws `cuda_error`.
/// Scratch memory keeps its old blocks when it grows. Eight results can be held with no allocation.
class cuda {
 public:
  /// Its arrays lie in device memory.
  using space = device_memory;
  using runtime_type = detail::cuda_runtime;
  /// From a size to device memory, aligned to 16 bytes, and its deleter; or it throws. Work that
  /// uses the memory may still be queued on the stream when the deleter runs.
  using allocator = detail::device_allocator;

  /// With no allocator, memory comes from `cudaMalloc`.
  explicit cuda(cudaStream_t stream = nullptr, allocator allocate = {})
      : runtime_(stream, std::move(allocate)) {}

  /// The stream on which its work is queued.
  [[nodiscard]] cudaStream_t stream() const { return runtime_.stream(); }
  /// How much scratch memory it holds.
  [[nodiscard]] std::size_t scratch_bytes() const { return runtime_.scratch_bytes(); }
  /// Frees it all. A graph that captured an earlier call must not run again.
  void release_scratch() { runtime_.release_scratch(); }

 private:
  friend detail::access;
  runtime_type runtime_;
};

}  // namespace backend
}  // namespace calibrant::inline CALIBRANT_RELEASE
