// A CPU team's `sum_logits` and `map_logits`. Logits become blocks of floats first, so that a
// function's loop is compiled once for all their types.
#pragma once

#include <calibrant/detail/backend/cpu/softmax.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Padded with -inf to whole blocks.
struct wide_logits {
  alignas(64) float values[logit_block];
  index_t padded;
};

struct capped_logit {
  logit_cap cap;

  CALIBRANT_INLINE float operator()(float logit) const {
    return cap.limit * hyperbolic_tangent(cap.gain * logit);
  }
};

struct through_cap {
  float limit;
  float factor;

  CALIBRANT_INLINE float operator()(float gradient, float capped) const {
    return gradient * ((limit - capped) * (limit + capped) * factor);
  }
};

struct map_wide_logits {
  template <class Function, class... Wide>
  static void run(Function function, wide_logits* target, const Wide*... given) {
    for (index_t first = 0; first < target->padded; first += block_length) {
      block<float> mapped;  // which the compiler knows to overlap nothing
      for (int lane = 0; lane < block_length; ++lane)
        mapped[lane] = function(given->values[first + lane]...);
      copy_block(mapped.items, target->values + first);
    }
  }
};

struct sum_wide_logits {
  template <class Function, class... Wide>
  static logit_terms<double> run(Function function, index_t padded, const Wide*... given) {
    logit_terms<block<float>> sums{};
    for (index_t first = 0; first < padded; first += block_length) {
      for (int lane = 0; lane < block_length; ++lane) {
        const logit_terms<float> terms = function(given->values[first + lane]...);
        unroll<3>([&](int k) { sums[k][lane] += terms[k]; });
      }
    }
    logit_terms<double> total{};
    for (int k = 0; k < 3; ++k) {
      for (int lane = 0; lane < 16; ++lane)
        sums[k][lane] += sums[k][lane + 16] + (sums[k][lane + 32] + sums[k][lane + 48]);
      for (int lane = 0; lane < 16; ++lane) total[k] += sums[k][lane];
    }
    return total;
  }
};

template <class T>
__attribute__((noinline)) wide_logits widened(cpu_team team, const capped_slice<T>& slice,
                                              index_t first) {
  const logit_slice<const T> part = slice.logits.part(first, logit_block);
  const index_t whole = part.stride == 1 ? part.length - part.length % block_length : 0;
  wide_logits wide;
  wide.padded = divide_up(part.length, block_length) * block_length;
  with_softmax_loops(team.isa, [&](auto loops) { loops.widen(part.data, wide.values, whole); });
  for (index_t i = whole; i < wide.padded; ++i)
    wide.values[i] = i < part.length ? static_cast<float>(part[i]) : 0;
  if (slice.cap.applies())
    team.dispatch<map_wide_logits, void>(capped_logit{slice.cap}, &wide, &wide);
  std::fill(wide.values + part.length, wide.values + wide.padded, -math::infinity<float>());
  if (slice.left_out >= first && slice.left_out < first + part.length)
    wide.values[slice.left_out - first] = -math::infinity<float>();
  return wide;
}

template <class T>
__attribute__((noinline)) void store_wide(cpu_team team, const wide_logits& wide,
                                          logit_slice<T> target) {
  const index_t whole = target.stride == 1 ? target.length - target.length % block_length : 0;
  with_softmax_loops(team.isa, [&](auto loops) { loops.narrow(wide.values, target.data, whole); });
  for (index_t i = whole; i < target.length; ++i) target[i] = T(wide.values[i]);
}

// These run only on the host, but are marked for the device too because their callers are.

template <class Function, class T, class... More>
CALIBRANT_HOST_DEVICE logit_terms<double> sum_logits([[maybe_unused]] cpu_team team,
                                                     [[maybe_unused]] const Function& function,
                                                     [[maybe_unused]] const capped_slice<T>& slice,
                                                     [[maybe_unused]] const More&... more) {
  logit_terms<double> total{};
#ifndef __CUDA_ARCH__
  const auto add = [&](const wide_logits& own, const auto&... others) {
    const auto sums =
        team.dispatch<sum_wide_logits, logit_terms<double>>(function, own.padded, &own, &others...);
    for (int k = 0; k < 3; ++k) total[k] += sums[k];
  };
  for (index_t first = 0; first < slice.logits.length; first += logit_block)
    add(widened(team, slice, first), widened(team, more, first)...);
#endif
  return total;
}

template <class Function, class T, class... More>
CALIBRANT_HOST_DEVICE void map_logits([[maybe_unused]] cpu_team team,
                                      [[maybe_unused]] const Function& function,
                                      [[maybe_unused]] logit_slice<T> gradient,
                                      [[maybe_unused]] const capped_slice<T>& slice,
                                      [[maybe_unused]] const More&... more) {
#ifndef __CUDA_ARCH__
  const auto map = [&](index_t first, const wide_logits& own, const auto&... others) {
    wide_logits mapped;
    mapped.padded = own.padded;
    team.dispatch<map_wide_logits, void>(function, &mapped, &own, &others...);
    if (const logit_cap cap = slice.cap; cap.applies())
      team.dispatch<map_wide_logits, void>(through_cap{cap.limit, cap.gain / cap.limit}, &mapped,
                                           &mapped, &own);
    store_wide(team, mapped, gradient.part(first, logit_block));
  };
  for (index_t first = 0; first < gradient.length; first += logit_block)
    map(first, widened(team, slice, first), widened(team, more, first)...);
#endif
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
