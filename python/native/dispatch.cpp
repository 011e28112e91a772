// Finds a method, and the calling thread's back end for it.
#include <cstring>
#include <memory>

#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

std::map<std::string, method>& registry() {
  static std::map<std::string, method> all;
  return all;
}

struct workspace {
  backend_type on;
  group_index<backend_type> groups{on, fixed_groups{0, 1}};

  template <class Setting>
  explicit workspace(Setting setting) : on(setting) {}
};

template <class Key, class Setting>
workspace& kept_for(const Key& key, Setting setting) {
  thread_local std::map<Key, workspace> kept;
  return kept.try_emplace(key, setting).first->second;
}

workspace& workspace_for(const request& asked) {
#ifdef __CUDACC__
  detail::check_cuda(cudaSetDevice(asked.device), "select the GPU");
  return kept_for(std::pair(asked.device, asked.stream),
                  reinterpret_cast<cudaStream_t>(asked.stream));
#else
  return kept_for(asked.threads, backend::cpu_settings{.threads = asked.threads});
#endif
}

}  // namespace

#ifndef __CUDACC__
std::vector<description>& descriptions() {
  static std::vector<description> all;
  return all;
}
#endif

methods::methods(std::initializer_list<entry> added) noexcept {
  for (const entry& each : added) {
    const std::string_view name =
        std::string_view(each.signature).substr(0, std::strcspn(each.signature, "("));
    registry().emplace(name.substr(name.find('.') + 1), each.run);
#ifndef __CUDACC__
    if (!each.about.role.empty()) descriptions().push_back(each.about);
#endif
  }
}

diagnostics run(const std::string& name, const request& asked) {
  workspace& kept = workspace_for(asked);
  detail::access::runtime(kept.on).joined = asked.joined;
  return registry().at(name)(job(kept.on, kept.groups, asked));
}

}  // namespace NATIVE_PLACE
