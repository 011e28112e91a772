// A mock of as much of CUDA's runtime as the library uses, so that any C++ compiler builds and runs
// the back end's host code and kernels. Where CUDA leaves a choice, it takes the harshest:
//   - The host crashes if it touches device memory, and a kernel if it follows a host pointer.
//   - A stream runs nothing until the host waits for it, and then only as far as it must.
//   - Each lane runs alone until its next shuffle or __syncwarp, which the whole warp must reach.
//   - New memory holds rubbish. Under AddressSanitizer, freed memory and gaps cannot be touched.
// It serves one host thread and one device, and leaves out what lies under __CUDA_ARCH__.
#pragma once

#include <cstddef>
#include <functional>
#include <type_traits>

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorMemoryAllocation,
  cudaErrorInvalidConfiguration,
  cudaErrorStreamCaptureUnsupported,
  cudaErrorStreamCaptureInvalidated,
  cudaErrorCapturedEvent
};
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost, cudaMemcpyDefault };
enum : unsigned { cudaEventRecordDefault, cudaEventRecordExternal };
enum : unsigned { cudaStreamNonBlocking = 1, cudaEventDisableTiming };

using cudaStream_t = struct CUstream_st*;
using cudaEvent_t = struct CUevent_st*;
using cudaGraph_t = struct CUgraph_st*;
using cudaGraphExec_t = cudaGraph_t;

struct dim3 {
  unsigned x;
  dim3(unsigned size = 1) : x(size) {}  // NOLINT(google-explicit-constructor): as CUDA's
};

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t code);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaGetDeviceCount(int* devices);

cudaError_t cudaMalloc(void** block, std::size_t bytes);
cudaError_t cudaFree(void* block);
cudaError_t cudaMallocHost(void** block, std::size_t bytes);
cudaError_t cudaFreeHost(void* block);
cudaError_t cudaMemsetAsync(void* to, int byte, std::size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventDestroy(cudaEvent_t event);

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph);
cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable);

// What a kernel sees.
inline dim3 threadIdx, blockIdx, gridDim;
unsigned __shfl_sync(unsigned mask, unsigned word, int from);
void __syncwarp();
uint4 __ldcs(const uint4* address);
void __stcs(uint4* address, uint4 bytes);

inline int min(int a, int b) {
  return b < a ? b : a;
}

/// The twins of the instructions in kernels.cuh. Each errs by as much as PTX's manual allows.
namespace ptx {
float ex2(float exponent);
float lg2(float value);
float rcp(float value);
}  // namespace ptx

namespace mock {

/// A GPU promises no order among lanes or warps, so results must not depend on this. It also turns
/// the errors of approximate instructions around.
inline bool backwards = false;

/// Queues work that may touch device memory.
cudaError_t enqueue(cudaStream_t stream, const std::function<void()>& work);

/// Makes device memory usable, and fills it with rubbish. Only queued work may call this.
void renew(void* start, std::size_t bytes);
/// Under AddressSanitizer, any later use of this memory is an error.
void forbid(const void* start, std::size_t bytes);

/// A kernel, and how one thread calls it with the bytes of its parameters.
struct erased_kernel {
  void (*function)();
  void (*call)(void (*function)(), const void* parameters);
};

cudaError_t launch(const cudaLaunchConfig_t& shape, erased_kernel kernel, const void* parameters,
                   std::size_t bytes);

template <class A, class B, class C>
struct parameters {
  A a;
  B b;
  C c;

  static void call(void (*function)(), const void* bytes) {
    const auto& given = *static_cast<const parameters*>(bytes);
    reinterpret_cast<void (*)(A, B, C)>(function)(given.a, given.b, given.c);
  }
};

}  // namespace mock

template <class T>
cudaError_t cudaMallocHost(T** block, std::size_t bytes) {
  return cudaMallocHost(reinterpret_cast<void**>(block), bytes);
}

/// The library's kernels have three parameters, and a tuple for each would be slow to compile.
template <class A, class B, class C>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* shape, void (*kernel)(A, B, C),
                               const std::type_identity_t<A>& a, const std::type_identity_t<B>& b,
                               const std::type_identity_t<C>& c) {
  using all = mock::parameters<A, B, C>;
  static_assert(std::is_trivially_copyable_v<all> && sizeof(all) <= 4096,
                "a kernel travels to the GPU as at most 4 KiB of parameters");
  const all given{a, b, c};
  return mock::launch(*shape, {reinterpret_cast<void (*)()>(kernel), all::call}, &given,
                      sizeof given);
}
