// Finds a method, and the calling thread's back end for it.
#include <memory>

#include "cuda/torch_memory.hpp"
#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

std::map<std::string, methods::entry>& registry() {
  static std::map<std::string, methods::entry> all;
  return all;
}

struct workspace {
  backend_type on;
  group_index<backend_type> groups{on, fixed_groups{0, 1}};
  /// Whether a CUDA graph points at its memory.
  bool captured = false;

  template <class Setting, class... More>
  explicit workspace(const Setting& setting, const More&... more) : on(setting, more...) {}
};

/// By a GPU and a stream, or by a number of threads.
using workspace_key = std::pair<int, std::uintptr_t>;

using workspace_map = std::map<workspace_key, workspace>;

workspace_map& workspaces() {
  thread_local workspace_map kept;
  return kept;
}

/// Holds a workspace outside the map, where a signal's handler that makes a call cannot find it.
/// It puts it back outside `across`, unless a huge call has made it large.
class lease {
 public:
  lease(workspace_map::iterator found, detail::communicator* joined)
      : node_(workspaces().extract(found)) {
    detail::access::runtime(held().on).joined = joined;
  }
  ~lease() {
    constexpr std::size_t most_kept = std::size_t{256} << 20U;
    detail::access::runtime(held().on).joined = nullptr;
    if (held().captured || held().on.scratch_bytes() <= most_kept)
      workspaces().insert(std::move(node_));
  }
  lease(const lease&) = delete;
  lease& operator=(const lease&) = delete;

  [[nodiscard]] workspace& held() const { return node_.mapped(); }

 private:
  workspace_map::node_type node_;
};

#ifdef __CUDACC__
/// Makes a GPU current, and gives the caller its own back.
class device_scope {
 public:
  explicit device_scope(int device) : device_(device) {
    detail::check_cuda(cudaGetDevice(&callers_), "find a GPU");
    detail::check_cuda(cudaSetDevice(device), "select the GPU");
  }
  ~device_scope() {
    if (callers_ != device_) static_cast<void>(cudaSetDevice(callers_));
  }
  device_scope(const device_scope&) = delete;
  device_scope& operator=(const device_scope&) = delete;

 private:
  int device_;
  int callers_ = 0;
};

workspace_map::iterator workspace_for(const request& asked) {
  return workspaces()
      .try_emplace({asked.device, asked.stream}, reinterpret_cast<cudaStream_t>(asked.stream),
                   torch_memory{asked.device, asked.stream})
      .first;
}
#else
workspace_map::iterator workspace_for(const request& asked) {
  return workspaces()
      .try_emplace({asked.threads, 0}, backend::cpu_settings{.threads = asked.threads})
      .first;
}
#endif

pending enqueue(const std::string& name, const request& asked) {
  const lease taken(workspace_for(asked), asked.joined);
  workspace& kept = taken.held();
  kept.captured |= is_capturing(kept.on);
  return registry().at(name).run(job(kept.on, kept.groups, asked));
}

}  // namespace

#ifndef __CUDACC__
std::map<std::string, description> descriptions() {
  std::map<std::string, description> all;
  for (const auto& [name, entry] : registry()) {
    if (!entry.about.role.empty()) all.emplace(name, entry.about);
  }
  return all;
}

facts check(const std::string& name, const request& asked) {
  workspace& kept = workspace_for(asked)->second;
  return registry().at(name).check(job(kept.on, kept.groups, asked));
}
#endif

methods::methods(std::initializer_list<entry> added) noexcept {
  for (const entry& each : added) registry().emplace(each.name, each);
}

pending run(const std::string& name, const request& asked) {
#ifdef __CUDACC__
  const device_scope selected(asked.device);
  pending work = enqueue(name, asked);
  torch_memory::hand_back();  // the scratch memory of a huge call
  // Waiting on another device would make a context there.
  return pending([queued = std::move(work), device = asked.device] {
    const device_scope again(device);
    return queued.get();
  });
#else
  return enqueue(name, asked);
#endif
}

void release_scratch() {
  workspaces().clear();
#ifdef __CUDACC__
  torch_memory::hand_back();
#endif
}

}  // namespace NATIVE_PLACE
