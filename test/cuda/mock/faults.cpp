// Shows that the mock catches what it should. Each program below runs in two child processes: as it
// should be, when it must pass, and with its fault, when it must fail. It needs AddressSanitizer.
#include <cstdio>
#include <numeric>

#include <sys/wait.h>
#include <unistd.h>

#include "../../conformance/rigs/mock.hpp"

namespace {

using namespace calibrant;
using namespace calibrant::detail;
using conformance::backend_type;

/// The numbers from 0 to 31 on the device, within a call.
struct lab {
  std::unique_ptr<backend_type> on = conformance::variants()[mock::backwards ? 1 : 0].make();
  cuda_runtime& runtime = access::runtime(*on);
  device_buffer memory = runtime.make_buffer(warp_size * sizeof(int));
  int* numbers = reinterpret_cast<int*>(memory.data());
  launch_guard entry{&runtime.begin_call()->status, no_fault};

  lab() {
    launch(warp_size, [all = numbers](index_t i) { all[i] = static_cast<int>(i); });
  }

  void launch(index_t count, const auto& kernel) { runtime.launch(count, 1, entry, kernel); }

  void on_a_warp(const auto& kernel) {
    runtime.launch_teams(1, 1, entry, [=](auto /*team*/, index_t /*item*/) {
      kernel(static_cast<int>(threadIdx.x));
    });
  }

  int fetch(const int* from) {
    int value = 0;
    runtime.download(&value, from, sizeof value);
    return value;
  }
};

/// Each returns whether its result is right.
const std::pair<const char*, bool (*)(lab&, bool)> programs[] = {
    {"the host reads device memory",
     [](lab& at, bool fault) { return at.fetch(at.numbers + 3) == (fault ? at.numbers[3] : 3); }},
    {"a kernel reads host memory",
     [](lab& at, bool fault) {
       const int three = 3;
       at.launch(
           1, [to = at.numbers, from = fault ? &three : at.numbers + 3](index_t) { *to = *from; });
       return at.fetch(at.numbers) == 3;
     }},
    {"the host waits for the wrong stream",
     [](lab& at, bool fault) {
       int value = 0;
       cudaMemcpyAsync(&value, at.numbers + 3, sizeof value, cudaMemcpyDefault, at.on->stream());
       cudaStreamSynchronize(fault ? nullptr : at.on->stream());
       return value == 3;
     }},
    {"a grid is empty",
     [](lab& at, bool fault) {
       at.launch(fault ? 0 : 1, [](index_t) {});
       return true;
     }},
    {"a kernel reads past an array",
     [](lab& at, bool fault) {
       at.on_a_warp([all = at.numbers, fault](int lane) {
         __ldcs(reinterpret_cast<const uint4*>(all) + lane % (fault ? 9 : 8));
       });
       return at.fetch(at.numbers) == 0;
     }},
    {"a kernel writes past its scratch memory",
     [](lab& at, bool fault) {
       auto* const piece = static_cast<char*>(at.runtime.scratch(256));
       at.runtime.scratch(256);
       at.launch(fault ? 257 : 256, [piece](index_t i) { piece[i] = 0; });
       return at.fetch(at.numbers) == 0;
     }},
    {"scratch memory is used after its call",
     [](lab& at, bool fault) {
       auto* const piece = static_cast<int*>(at.runtime.scratch(sizeof(int)));
       if (fault) at.runtime.begin_call();
       at.launch(1, [piece](index_t) { *piece = 3; });
       return at.fetch(piece) == 3;
     }},
    {"memory is used after it is freed",
     [](lab& at, bool fault) {
       if (fault) at.memory = at.runtime.make_buffer(at.memory.size());
       return at.fetch(at.numbers + 3) == 3;
     }},
    {"a wide load is misaligned",
     [](lab& at, bool fault) {
       at.launch(1, [from = at.numbers + (fault ? 2 : 4)](index_t) { device_warp::load(from); });
       return at.fetch(at.numbers) == 0;
     }},
    {"a lane misses a shuffle",
     [](lab& at, bool fault) {
       at.on_a_warp([all = at.numbers, fault](int lane) {
         if (fault && lane == 5) return;
         all[lane] = device_warp::shuffle_down<int>({lane}, 1).own;
       });
       return at.fetch(at.numbers + 3) == 4;
     }},
    {"a lane reads another's write with no barrier",
     [](lab& at, bool fault) {
       at.on_a_warp([all = at.numbers, fault](int lane) {
         if (lane == 0) all[0] = 7;
         if (!fault) __syncwarp();
         if (lane == 1) all[1] = all[0];
       });
       return at.fetch(at.numbers + 1) == 7;
     }},
    {"memory is allocated in a capture", [](lab& at, bool fault) {
       void* block = nullptr;
       cudaGraph_t graph = nullptr;
       cudaStreamBeginCapture(at.on->stream(), cudaStreamCaptureModeGlobal);
       if (fault) cudaMalloc(&block, 1);
       const device_buffer allowed = at.runtime.make_buffer(1);
       return cudaStreamEndCapture(at.on->stream(), &graph) == cudaSuccess;
     }}};

/// In both orders of lanes.
bool passes(bool (*program)(lab&, bool), bool fault) {
  const pid_t child = fork();
  if (child == 0) {
    if (fault) close(STDERR_FILENO);
    for (const bool backwards : {false, true}) {
      mock::backwards = backwards;
      lab fresh;
      if (!program(fresh, fault)) std::_Exit(1);
    }
    std::_Exit(0);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

/// Naming the frames of each report would take most of the time.
extern "C" const char* __asan_default_options() {
  return "symbolize=0";
}

int main() {
  int wrong = 0;
  for (const auto& [name, program] : programs) {
    const bool sound = passes(program, false);
    const bool caught = !passes(program, true);
    std::printf("%s: %s\n", name,
                !sound   ? "FAILS WITHOUT THE FAULT"
                : caught ? "caught"
                         : "MISSED");
    wrong += sound && caught ? 0 : 1;
  }
  return wrong;
}
