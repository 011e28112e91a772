// A warp as 32 fibres, which take turns. This file is built without sanitizers, which would take a
// jump between fibres for the end of a stack.
#include <cmath>
#include <cstdint>
#include <cstring>

#include <sys/mman.h>
#include <ucontext.h>

#include "device.hpp"

namespace mock {
namespace {

constexpr unsigned warp_size = 32;

/// Why a lane has stopped.
enum class stop { ended, shuffle, barrier };

struct fibre {
  void* place[5];
  stop at;
  unsigned sent;
};

fibre scheduler;
fibre lanes[warp_size];
/// What each lane sent to the last shuffle.
unsigned shuffled[warp_size];
erased_kernel running;
const void* running_on;

// swapcontext would make a system call for each of the suite's millions of switches.
[[gnu::noinline]] void jump_to(fibre& to) {
  __builtin_longjmp(to.place, 1);
}

[[gnu::noinline]] void switch_fibres(fibre& from, fibre& to) {
  if (__builtin_setjmp(from.place) == 0) jump_to(to);
}

void stop_lane(stop at, unsigned sent = 0) {
  fibre& own = lanes[threadIdx.x % warp_size];
  own.at = at;
  own.sent = sent;
  switch_fibres(own, scheduler);
}

void run_threads() {
  for (;;) {
    stop_lane(stop::ended);
    running.call(running.function, running_on);
  }
}

/// Gives the lane a stack above a locked gap, and runs it to its first stop.
[[gnu::noinline]] void start_lane(unsigned lane) {
  constexpr std::size_t stack_bytes = std::size_t{2} << 20U;
  auto* const room = static_cast<char*>(
      mmap(nullptr, 2 * stack_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(
      room != MAP_FAILED && mprotect(room + stack_bytes, stack_bytes, PROT_READ | PROT_WRITE) == 0,
      "cannot make a lane's stack");
  ucontext_t context;
  getcontext(&context);
  context.uc_link = nullptr;
  context.uc_stack.ss_sp = room + stack_bytes;
  // Stacks that were aligned alike would compete for the same few lines of the cache.
  context.uc_stack.ss_size = stack_bytes - std::size_t{lane} * 4288;
  makecontext(&context, run_threads, 0);
  threadIdx = lane;
  if (__builtin_setjmp(scheduler.place) == 0) setcontext(&context);
}

unsigned in_order(unsigned turn, unsigned turns) {
  return backwards ? turns - 1 - turn : turn;
}

void run_warp(unsigned first_thread) {
  do {
    for (unsigned turn = 0; turn < warp_size; ++turn) {
      threadIdx = first_thread + in_order(turn, warp_size);
      switch_fibres(scheduler, lanes[threadIdx.x % warp_size]);
    }
    for (unsigned lane = 0; lane < warp_size; ++lane) {
      require(lanes[lane].at == lanes[0].at, "only part of a warp reached a shuffle or a barrier");
      shuffled[lane] = lanes[lane].sent;
    }
  } while (lanes[0].at != stop::ended);
}

void check_packet(const uint4* address) {
  require(is_on_device(address) && reinterpret_cast<std::uintptr_t>(address) % 16 == 0,
          "a 16-byte access is misaligned, or not in device memory");
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& shape, erased_kernel kernel, const void* parameters) {
  require(shape.blockDim.x % warp_size == 0, "blocks with part of a warp are not mocked");
  for (static unsigned started = 0; started < warp_size; ++started) start_lane(started);
  running = kernel;
  running_on = parameters;
  gridDim = shape.gridDim;
  const unsigned warps = shape.blockDim.x / warp_size;
  for (unsigned block = 0; block < gridDim.x; ++block) {
    blockIdx = in_order(block, gridDim.x);
    for (unsigned warp = 0; warp < warps; ++warp) run_warp(in_order(warp, warps) * warp_size);
  }
}

}  // namespace mock

unsigned __shfl_sync(unsigned mask, unsigned word, int from) {
  mock::require(mask == ~0U, "a shuffle's mask leaves out lanes that take part");
  mock::stop_lane(mock::stop::shuffle, word);
  return mock::shuffled[static_cast<unsigned>(from) % mock::warp_size];
}

void __syncwarp() {
  mock::stop_lane(mock::stop::barrier);
}

// AddressSanitizer checks a call of memcpy even here, so the compiler must not see the size.
static const volatile std::size_t packet_bytes = sizeof(uint4);

uint4 __ldcs(const uint4* address) {
  mock::check_packet(address);
  uint4 bytes;
  std::memcpy(&bytes, address, packet_bytes);
  return bytes;
}

void __stcs(uint4* address, uint4 bytes) {
  mock::check_packet(address);
  std::memcpy(address, &bytes, packet_bytes);
}

float ptx::ex2(float exponent) {
  if (exponent < -126) return 0;
  const float two_ulp = mock::backwards ? 0x1p-22F : -0x1p-22F;
  return std::exp2(exponent) * (exponent == 0 ? 1 : 1 + two_ulp);
}

float ptx::lg2(float value) {
  return std::log2(value) + (mock::backwards ? 0x1p-22F : -0x1p-22F);
}

float ptx::rcp(float value) {
  return 1 / value * (mock::backwards ? 1 + 0x1p-23F : 1 - 0x1p-24F);
}
