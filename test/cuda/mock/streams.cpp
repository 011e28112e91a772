// The runtime's calls. Each stream is a queue that only a wait drains.
#include <cstring>
#include <deque>
#include <memory>
#include <utility>

#include "device.hpp"

struct CUgraph_st {
  /// Each does to a stream what the captured call would have done.
  std::vector<std::function<void(CUstream_st&)>> calls;
};

struct CUstream_st {
  std::deque<std::function<void()>> queue;
  std::size_t done = 0;
  std::unique_ptr<CUgraph_st> capture;
  bool capture_is_spoilt = false;

  [[nodiscard]] std::size_t end() const { return done + queue.size(); }

  void run_to(std::size_t position) {
    if (done >= position) return;
    const mock::device_access open;
    for (; done < position; ++done) {
      queue.front()();
      queue.pop_front();
    }
  }
};

struct CUevent_st {
  CUstream_st* stream = nullptr;
  std::size_t position = 0;
  /// Recorded in a capture as an edge of the graph, for which the host cannot wait.
  bool captured = false;
};

namespace {

/// The first is the default stream, for which no other waits.
std::deque<CUstream_st> streams(1);
cudaStreamCaptureMode threads_mode = cudaStreamCaptureModeGlobal;
cudaError_t last_error = cudaSuccess;

cudaError_t failed(cudaError_t code) {
  return last_error = code;
}

CUstream_st& named(cudaStream_t stream) {
  return stream == nullptr ? streams.front() : *stream;
}

cudaError_t submit(cudaStream_t stream, const std::function<void(CUstream_st&)>& call) {
  CUstream_st& target = named(stream);
  if (target.capture_is_spoilt) return failed(cudaErrorStreamCaptureInvalidated);
  target.capture ? target.capture->calls.push_back(call) : call(target);
  return cudaSuccess;
}

/// For a call that a capture forbids.
bool spoils_capture(CUstream_st& stream) {
  return stream.capture_is_spoilt = stream.capture != nullptr;
}

/// Allocating and freeing are forbidden while any stream is captured, unless the thread is relaxed.
cudaError_t manage_memory(const std::function<cudaError_t()>& action) {
  for (CUstream_st& stream : streams) {
    if (threads_mode != cudaStreamCaptureModeRelaxed && spoils_capture(stream))
      return failed(cudaErrorStreamCaptureUnsupported);
  }
  return action();
}

/// CUDA waits for the whole device before it frees anything.
cudaError_t free_by(void (*release)(void*), void* block) {
  return manage_memory([&] {
    for (CUstream_st& stream : streams) stream.run_to(stream.end());
    release(block);
    return cudaSuccess;
  });
}

cudaError_t allocate_by(void* (*allocate)(std::size_t), void** block, std::size_t bytes) {
  return manage_memory([&] {
    *block = allocate(bytes);
    return *block == nullptr ? failed(cudaErrorMemoryAllocation) : cudaSuccess;
  });
}

}  // namespace

cudaError_t mock::enqueue(cudaStream_t stream, const std::function<void()>& work) {
  return submit(stream, [work](CUstream_st& target) { target.queue.push_back(work); });
}

cudaError_t mock::launch(const cudaLaunchConfig_t& shape, erased_kernel kernel,
                         const void* parameters, std::size_t bytes) {
  if (shape.gridDim.x == 0 || shape.gridDim.x > 0x7fffffff || shape.blockDim.x == 0 ||
      shape.blockDim.x > 1024) {
    return failed(cudaErrorInvalidConfiguration);
  }
  return enqueue(shape.stream, [shape, kernel, copy = as_device_sees(parameters, bytes)] {
    run_grid(shape, kernel, copy.data());
  });
}

const char* cudaGetErrorString(cudaError_t code) {
  constexpr const char* words[] = {"no error",
                                   "invalid argument",
                                   "out of memory",
                                   "invalid configuration argument",
                                   "operation not permitted when stream is capturing",
                                   "operation failed due to a previous error during capture",
                                   "the event was last recorded in a capturing stream"};
  return words[code];
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* devices) {
  *devices = 1;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** block, std::size_t bytes) {
  return allocate_by(mock::allocate, block, bytes);
}

cudaError_t cudaFree(void* block) {
  return free_by(mock::deallocate, block);
}

cudaError_t cudaMallocHost(void** block, std::size_t bytes) {
  return allocate_by(std::malloc, block, bytes);
}

cudaError_t cudaFreeHost(void* block) {
  return free_by(std::free, block);
}

cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream) {
  if (!mock::is_on_device(to)) return failed(cudaErrorInvalidValue);
  return mock::enqueue(stream, [=] { std::memset(to, byte, bytes); });
}

// CUDA may wait if the host's memory is not pinned, but does not promise to.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost && (mock::is_on_device(to) || !mock::is_on_device(from)))
    return failed(cudaErrorInvalidValue);
  return bytes == 0 ? cudaSuccess : mock::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  mock::require(flags == cudaStreamNonBlocking, "blocking streams are not mocked");
  *stream = &streams.emplace_back();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (spoils_capture(named(stream))) return failed(cudaErrorStreamCaptureUnsupported);
  named(stream).run_to(named(stream).end());
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
  return mock::enqueue(stream, [=] { function(argument); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  const bool capturing = named(stream).capture != nullptr;
  if (flags == cudaEventRecordExternal && !capturing) return failed(cudaErrorInvalidValue);
  event->captured = capturing && flags != cudaEventRecordExternal;
  if (event->captured) return cudaSuccess;
  return submit(stream, [event](CUstream_st& target) { *event = {&target, target.end()}; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->captured) return failed(cudaErrorCapturedEvent);
  if (event->stream != nullptr) event->stream->run_to(event->position);
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, threads_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  mock::require(mode == cudaStreamCaptureModeGlobal, "only global captures are mocked");
  if (stream == nullptr || stream->capture) return failed(cudaErrorStreamCaptureUnsupported);
  stream->capture = std::make_unique<CUgraph_st>();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  *status = named(stream).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  auto captured = std::move(named(stream).capture);
  if (std::exchange(named(stream).capture_is_spoilt, false) || !captured)
    return failed(cudaErrorStreamCaptureInvalidated);
  *graph = captured.release();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph) {
  *runnable = new CUgraph_st(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  for (const auto& call : runnable->calls) call(named(stream));
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) {
  return cudaGraphDestroy(runnable);
}
