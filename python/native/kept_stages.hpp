// The stages that were made from one fit. Each holds a copy of it in a back end's memory.
#pragma once

#include <any>
#include <cstdint>
#include <map>
#include <mutex>
#include <tuple>
#include <typeindex>
#include <utility>
#include <vector>

namespace native {

/// Keeps the latest stage of each type on each stream, since memory is freed in a stream's order,
/// and every one that a CUDA graph points at.
class kept_stages {
 public:
  template <class Make>
  auto find_or_make(int device, std::uintptr_t stream, bool capturing,
                    const std::vector<double>& settings, const Make& make) {
    using stage = decltype(make());
    const key place(typeid(stage), device, stream);
    {
      const std::scoped_lock locked(mutex_);
      const auto found = entries_.find(place);
      if (found != entries_.end() && found->second.settings == settings) {
        if (capturing && !std::exchange(found->second.captured, true))
          captured_.push_back(found->second.stage);
        return std::any_cast<stage>(found->second.stage);
      }
    }
    // Outside the lock, because PyTorch's allocator takes the GIL.
    stage made = make();
    const std::scoped_lock locked(mutex_);
    entries_[place] = entry{settings, made};
    return made;
  }

 private:
  using key = std::tuple<std::type_index, int, std::uintptr_t>;
  struct entry {
    std::vector<double> settings;
    std::any stage;
    bool captured = false;
  };

  std::mutex mutex_;
  std::map<key, entry> entries_;
  std::vector<std::any> captured_;
};

}  // namespace native
