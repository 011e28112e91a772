// safetensors files. A tensor that is accepted is read to its end.
#include <cstdint>

#include "advantages/input_error.hpp"
#include "advantages/logits_tensor.hpp"
#include "require.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  const advantages::logits_tensor tensor("input", {reinterpret_cast<const char*>(data), size});
  const auto read_all = [size](const auto& logits) {
    const auto count = static_cast<std::size_t>(logits.size());
    require(logits.rank() == 2 && count * sizeof(*logits.data()) <= size, "a tensor fits its file");
    [[maybe_unused]] volatile float last = 0;
    for (std::size_t i = 0; i < count; ++i) last = static_cast<float>(logits.data()[i]);
  };
  std::visit(read_all, tensor.logits());
  return 0;
} catch (const advantages::input_error&) {
  return 0;
}
