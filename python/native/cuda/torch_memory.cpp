#include "torch_memory.hpp"

#include <mutex>
#include <utility>
#include <vector>

#include <nanobind/nanobind.h>

namespace native {
namespace {

namespace nb = nanobind;

/// Blocks that wait to be handed back. A deleter cannot call Python: it may run as a thread or the
/// process ends.
class dropped_blocks {
 public:
  /// Never destroyed, for the same reason.
  static dropped_blocks& all() {
    static auto* const blocks = new dropped_blocks;
    return *blocks;
  }

  void add(std::uintptr_t address) {
    const std::scoped_lock locked(mutex_);
    addresses_.push_back(address);
  }

  std::vector<std::uintptr_t> take() {
    const std::scoped_lock locked(mutex_);
    return std::exchange(addresses_, {});
  }

 private:
  std::mutex mutex_;
  std::vector<std::uintptr_t> addresses_;
};

}  // namespace

void torch_memory::hand_back() {
  const std::vector<std::uintptr_t> addresses = dropped_blocks::all().take();
  if (addresses.empty()) return;
  const nb::gil_scoped_acquire locked;
  const nb::module_ cuda = nb::module_::import_("torch.cuda");
  for (const std::uintptr_t address : addresses) cuda.attr("caching_allocator_delete")(address);
}

std::shared_ptr<void> torch_memory::operator()(std::size_t bytes) const {
  hand_back();
  const nb::gil_scoped_acquire locked;
  const nb::module_ cuda = nb::module_::import_("torch.cuda");
  const auto address =
      nb::cast<std::uintptr_t>(cuda.attr("caching_allocator_alloc")(bytes, device, stream));
  return {reinterpret_cast<void*>(address),
          [address](void* /*block*/) { dropped_blocks::all().add(address); }};
}

}  // namespace native
