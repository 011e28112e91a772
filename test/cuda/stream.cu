// What only a stream can show, be it real or mock: no waiting, no allocation, and graphs.
#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/pipeline.hpp>

#include "../conformance/harness.hpp"

namespace conformance::stream_cases {
namespace {

/// Indexes two interleaved groups, and centres their rewards.
struct centring {
  array_of<int> ids;
  array_of<float> rewards;
  array_of<float> advantages;
  group_index<backend_type> groups;

  explicit centring(test_rig& rig)
      : ids(rig.put<int>({5, 2, 5, 2})),
        rewards(rig.put<float>({1, 4, 0, 0})),
        advantages(rig.blank<float>({4})),
        groups(rig.on, ids) {
    run(rig.on).get();
  }

  result<backend_type> run(backend_type& on) {
    groups.assign(on, ids);
    return pipeline(advantage::dr_grpo{})(on, batch(groups, column::reward = rewards), advantages);
  }

  void set(backend_type& on, std::vector<float> values) const {
    copy_bytes(on, rewards.data(), values.data(), values.size() * sizeof(float));
  }
};

/// Holds a stream up until it is released, or gives up.
struct roadblock {
  std::atomic<bool> released = false;
  std::atomic<bool> gave_up = false;

  static void hold(void* self) {
    auto& block = *static_cast<roadblock*>(self);
    for (int waits = 0; !block.released && waits < 500; ++waits) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    block.gave_up = !block.released;
  }
};

/// The work that `enqueue` puts on the stream, as a graph.
class captured_graph {
 public:
  template <class Enqueue>
  captured_graph(cudaStream_t stream, const Enqueue& enqueue) : stream_(stream) {
    check_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    enqueue();
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamEndCapture(stream, &graph));
    check_cuda(cudaGraphInstantiate(&runnable_, graph));
    check_cuda(cudaGraphDestroy(graph));
  }
  ~captured_graph() { static_cast<void>(cudaGraphExecDestroy(runnable_)); }
  captured_graph(const captured_graph&) = delete;
  captured_graph& operator=(const captured_graph&) = delete;

  void launch() const { check_cuda(cudaGraphLaunch(runnable_, stream_)); }

 private:
  cudaStream_t stream_;
  cudaGraphExec_t runnable_ = nullptr;
};

/// Lends out one array from its start, and counts the loans that have not come back.
struct lender {
  array_of<char> memory;
  index_t used = 0;
  int loans = 0;

  std::shared_ptr<void> operator()(std::size_t bytes) {
    const index_t start = used;
    if (start + static_cast<index_t>(bytes) > memory.size()) throw std::length_error("none left");
    used += detail::divide_up(static_cast<index_t>(bytes), 16) * 16;
    ++loans;
    return {memory.data() + start, [this](void* /*block*/) { --loans; }};
  }
};

}  // namespace

CASE("stream: a warm call neither waits nor allocates") {
  centring work(rig);
  work.set(rig.on, {3, 0, 1, 0});
  const std::size_t warm = rig.on.scratch_bytes();
  roadblock block;
  check_cuda(cudaLaunchHostFunc(rig.on.stream(), roadblock::hold, &block));
  const auto pending = work.run(rig.on);
  block.released = true;
  expect_equal({pending.get()["flat_groups"]}, {0.5});
  expect(!block.gave_up, "the call waited for the stream");
  expect(rig.on.scratch_bytes() == warm, "the scratch memory grew");
  expect_equal(rig.get(work.advantages), {1, 0, -1, 0});
}

CASE("stream: a captured call runs with each launch of its graph") {
  centring work(rig);
  std::optional<result<backend_type>> captured;
  const captured_graph graph(rig.on.stream(), [&] { captured = work.run(rig.on); });
  expect_error<error>("this call was captured in a graph that has not run",
                      [&] { captured->get(); });

  work.set(rig.on, {0, HUGE_VALF, 0, 0});
  graph.launch();
  expect_error("reward, rollout 1: is +inf", [&] { captured->get(); });
  work.set(rig.on, {3, 0, 1, 0});
  graph.launch();
  expect_equal({captured->get()["flat_groups"]}, {0.5});
  expect_equal(rig.get(work.advantages), {1, 0, -1, 0});
}

CASE("stream: an index can grow within a capture, and an earlier graph still runs") {
  centring work(rig);
  const captured_graph earlier(rig.on.stream(), [&] { static_cast<void>(work.run(rig.on)); });
  const captured_graph growing(rig.on.stream(), [&] {
    work.groups.assign(rig.on, fixed_groups{1 << 20, 2});
  });
  growing.launch();
  work.set(rig.on, {3, 0, 1, 0});
  earlier.launch();
  expect_equal(rig.get(work.advantages), {1, 0, -1, 0});
}

CASE("stream: an allocator gives all the memory, may refuse, and gets it back at the end") {
  lender pool{rig.blank<char>({1 << 20})};
  {
    backend_type on(rig.on.stream(), std::ref(pool));
    test_rig own(on);
    centring work(own);
    expect(pool.used > static_cast<index_t>(on.scratch_bytes()), "memory came from elsewhere");
    const int before = pool.loans;
    work.groups.assign(on, fixed_groups{16, 2});
    expect(pool.loans == before + 1, "the index dropped its old table");
    expect_error<std::length_error>("none left", [&] {
      work.groups.assign(on, fixed_groups{1 << 20, 2});
    });
    work.set(on, {3, 0, 1, 0});
    work.run(on).get();
    expect_equal(own.get(work.advantages), {1, 0, -1, 0});
  }
  expect(pool.loans == 0, "memory was kept");
}

CASE("stream: a lack of memory is an error that passes") {
  expect_error<cuda_error>("cannot allocate GPU memory: out of memory", [&] {
    static_cast<void>(detail::access::runtime(rig.on).make_buffer(std::size_t{1} << 46U));
  });
  expect(cudaGetLastError() == cudaSuccess, "the next caller would take the error for its own");
  expect_equal(rig.get(centring(rig).advantages), {0.5, 2, -0.5, -2});
}

CASE("stream: many results can be held, read in any order, and outlive their back end") {
  std::vector<result<backend_type>> held;
  {
    backend_type on(rig.on.stream());
    test_rig own(on);
    centring work(own);
    for (int i = 0; i < 12; ++i) {
      work.set(on, {1, i % 3 == 0 ? 0.0F : 1.0F, 0, 0});
      held.push_back(work.run(on));
    }
  }
  for (std::size_t i = held.size(); i-- > 0;)
    expect_equal({held[i].get()["flat_groups"]}, {i % 3 == 0 ? 0.5 : 0});
}

}  // namespace conformance::stream_cases
