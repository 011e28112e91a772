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

std::map<workspace_key, workspace>& workspaces() {
  thread_local std::map<workspace_key, workspace> kept;
  return kept;
}

/// Leaves the workspace outside `across` and, after a huge call, small.
class lease {
 public:
  lease(workspace& kept, detail::communicator* joined) : kept_(kept) {
    detail::access::runtime(kept.on).joined = joined;
  }
  ~lease() {
    constexpr std::size_t most_kept = std::size_t{256} << 20U;
    detail::access::runtime(kept_.on).joined = nullptr;
    if (kept_.captured || kept_.on.scratch_bytes() <= most_kept) return;
    std::erase_if(workspaces(), [this](const auto& each) { return &each.second == &kept_; });
  }
  lease(const lease&) = delete;
  lease& operator=(const lease&) = delete;

 private:
  workspace& kept_;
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

workspace& workspace_for(const request& asked) {
  return workspaces()
      .try_emplace({asked.device, asked.stream}, reinterpret_cast<cudaStream_t>(asked.stream),
                   torch_memory{asked.device, asked.stream})
      .first->second;
}
#else
workspace& workspace_for(const request& asked) {
  return workspaces()
      .try_emplace({asked.threads, 0}, backend::cpu_settings{.threads = asked.threads})
      .first->second;
}
#endif

pending enqueue(const std::string& name, const request& asked) {
  workspace& kept = workspace_for(asked);
  kept.captured |= is_capturing(kept.on);
  const lease held(kept, asked.joined);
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
  workspace& kept = workspace_for(asked);
  return registry().at(name).check(job(kept.on, kept.groups, asked));
}
#endif

methods::methods(std::initializer_list<entry> added) noexcept {
  for (const entry& each : added) registry().emplace(each.name, each);
}

pending run(const std::string& name, const request& asked) {
#ifdef __CUDACC__
  const device_scope selected(asked.device);
  // Waiting on another device would make a context there.
  return pending([queued = enqueue(name, asked), device = asked.device] {
    const device_scope again(device);
    return queued.get();
  });
#else
  return enqueue(name, asked);
#endif
}

void release_scratch() {
  workspaces().clear();
}

}  // namespace NATIVE_PLACE
