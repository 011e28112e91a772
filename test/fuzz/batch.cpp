// Batches of any shapes, strides, offsets and values. Each array has exactly the memory that its
// view spans, so the sanitizer sees any access that validation should have prevented.
#include <cmath>
#include <cstdint>
#include <limits>
#include <memory>

#include <fuzzer/FuzzedDataProvider.h>

#include <calibrant/calibrant.hpp>

#include "require.hpp"

using namespace calibrant;

namespace {

class arrays {
 public:
  explicit arrays(FuzzedDataProvider& dice) : dice_(dice) {}

  /// Most arguments must be right, or no call would get past the first check.
  bool rarely() { return dice_.ConsumeIntegral<std::uint8_t>() > 250; }
  index_t between(index_t least, index_t most) { return dice_.ConsumeIntegralInRange(least, most); }

  /// `usual(i)` is the usual value at a position in memory.
  template <class T>
  view<T> make(dimensions shape, const auto& usual) {
    if (rarely()) shape = rarely() ? dimensions{2, 2} : dimensions{between(0, 4)};
    dimensions strides = detail::row_major_strides(shape);
    index_t size = detail::element_count(shape) > 0 ? 1 : 0;
    index_t first = 0;
    for (int axis = 0; size > 0 && axis < shape.rank(); ++axis) {
      if (rarely()) strides[axis] = between(-80, 80);
      const index_t reach = strides[axis] * (shape[axis] - 1);
      size += std::abs(reach);
      first -= std::min<index_t>(reach, 0);
    }
    const auto memory = std::make_shared<std::vector<T>>(static_cast<std::size_t>(size));
    kept_.push_back(memory);
    for (index_t i = 0; i < size; ++i) memory->data()[i] = static_cast<T>(usual(i));
    while (size > 0 && rarely()) memory->data()[between(0, size - 1)] = awkward<T>();
    return {memory->data() + first, shape, strides};
  }

  view<float> reals(const dimensions& shape) {
    return make<float>(shape, [start = between(0, 4)](index_t i) {
      return 0.25 * static_cast<double>((start + i) % 5);
    });
  }

  view<index_t> integers(const dimensions& shape, const auto& usual) {
    return make<index_t>(shape, usual);
  }

 private:
  template <class T>
  T awkward() {
    using limits = std::numeric_limits<T>;
    return dice_.PickValueInArray<T>({limits::max(), limits::lowest(), limits::quiet_NaN(),
                                      limits::infinity(), static_cast<T>(-limits::infinity()),
                                      T(-1), T(0), T(1), T(3), T(100), static_cast<T>(0.5)});
  }

  FuzzedDataProvider& dice_;
  std::vector<std::shared_ptr<void>> kept_;
};

void require_finite(const view<float>& output) {
  const index_t width = output.rank() == 2 ? output.shape()[1] : 1;
  for (index_t i = 0; i < output.size(); ++i) {
    require(std::isfinite(
                output.data()[i / width * output.strides()[0] + i % width * output.strides()[1]]),
            "a call that succeeds writes finite values everywhere");
  }
}

void run_logits(backend::cpu& on, arrays& any, index_t rows) {
  const index_t vocabulary = any.between(1, 200);
  const auto entropy = any.reals({rows});
  token_stats{}(on, any.reals({rows, vocabulary}),
                any.integers({rows}, [&](index_t i) { return i % vocabulary; }),
                output::entropy = entropy)
      .get();
  require_finite(entropy);
}

void run_pipelines(backend::cpu& on, arrays& any, index_t rows) {
  const index_t which = any.between(0, 3);
  const index_t turns = any.between(0, 3);
  const index_t length = 2 * turns + any.between(0, 70);
  const bool packed = any.between(0, 1) == 1;
  const auto shape = [&](index_t width) {
    return packed ? dimensions{rows * width} : dimensions{rows, width};
  };
  const auto offsets = [&](index_t width) {
    return packed ? any.integers({rows + 1}, [=](index_t i) { return i * width; })
                  : view<index_t>(detail::absent{});
  };
  const auto bounds = [&](index_t shift) {
    return any.make<float>(
        shape(turns), [=](index_t i) { return 2 * (i % std::max<index_t>(turns, 1)) + shift; });
  };
  const auto ids = any.integers({rows}, [](index_t i) { return i % 2; });
  const group_index groups(on, ids, any.integers({rows}, [](index_t i) { return i; }));
  const auto tokens = any.reals(shape(length));
  const batch data(
      groups, column::offsets = offsets(length), column::turn_offsets = offsets(turns),
      column::mask = any.make<std::int8_t>(shape(length), [](index_t i) { return i % 7; }),
      column::turn_mask = any.make<std::int8_t>(shape(turns), [](index_t i) { return i % 5; }),
      column::reward = any.reals({rows}), column::teacher_pass_rate = any.reals({rows}),
      column::logprobs = tokens, column::teacher_logprobs = any.reals(shape(length)),
      column::teacher_entropy = tokens, column::token_rewards = tokens,
      column::values = any.reals(shape(length)), column::progress = any.reals(shape(turns)),
      column::safe = any.reals(shape(turns)), column::turn_begin = bounds(0),
      column::turn_end = bounds(2), column::value = any.reals({rows}),
      column::parent = any.make<float>({rows}, [](index_t i) { return i < 2 ? -1 : i - 2; }));
  const auto output = any.rarely() ? tokens
                                   : any.make<float>(which == 3 ? dimensions{rows} : shape(length),
                                                     [](index_t) { return math::missing(); });
  if (which == 0) recipes::trac()(on, data, output).get();
  if (which == 1) pipeline(advantage::gae{0.9, 0.5})(on, data, output).get();
  if (which == 2) pipeline(advantage::turns{}, advantage::onto_tokens{})(on, data, output).get();
  if (which == 3) pipeline(advantage::siblings{})(on, data, output).get();
  require_finite(output);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  FuzzedDataProvider dice(data, size);
  arrays any(dice);
  backend::cpu on({.threads = 1});
  (any.between(0, 4) == 0 ? run_logits : run_pipelines)(on, any, any.between(0, 5));
  return 0;
} catch (const error&) {
  return 0;
}
