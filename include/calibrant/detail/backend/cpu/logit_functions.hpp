// A CPU team's functions of logits. But for the plain softmax, logits become blocks of floats
// first, so that a function's loop is compiled once for all their types.
#pragma once

#include <calibrant/detail/backend/cpu/softmax.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Padded with -inf to whole blocks.
struct wide_logits {
  alignas(64) float values[logit_block];
  index_t padded;
};

struct capped_logit {
  float gain;

  CALIBRANT_INLINE float operator()(portable_math /*arithmetic*/, float logit) const {
    return hyperbolic_tangent(gain * logit);
  }
};

struct through_cap {
  CALIBRANT_INLINE float operator()(portable_math /*arithmetic*/, float gradient,
                                    float capped) const {
    return gradient * logit_cap::slope(capped);
  }
};

/// The three sums of `softmax_scale::state`.
struct softmax_terms {
  static constexpr int terms = 3;

  float maximum;
  softmax_scale scale;
  float least_supported;

  CALIBRANT_INLINE array<float, terms> operator()(portable_math /*arithmetic*/, float logit) const {
    const array<float, 2> term = scale.term<portable_math>(logit, maximum);
    return {{term[0], term[0] * term[1], math::select(logit >= least_supported, term[0], 0.0F)}};
  }
};

// Without `always_inline`, GCC 12 leaves these loops out of line, and so in the baseline's vectors.

struct map_wide_logits {
  template <class Function, class... Wide>
  __attribute__((always_inline)) static void run(Function function, wide_logits* target,
                                                 const Wide*... given) {
    for (index_t first = 0; first < target->padded; first += block_length) {
      block<float> mapped;  // which the compiler knows to overlap nothing
      for (int lane = 0; lane < block_length; ++lane)
        mapped[lane] = function(portable_math{}, given->values[first + lane]...);
      copy_block(mapped.items, target->values + first);
    }
  }
};

struct sum_wide_logits {
  template <class Function, class... Wide>
  __attribute__((always_inline)) static array<double, Function::terms> run(Function function,
                                                                           index_t padded,
                                                                           const Wide*... given) {
    array<block<float>, Function::terms> sums{};
    for (index_t first = 0; first < padded; first += block_length) {
      for (int lane = 0; lane < block_length; ++lane) {
        const auto terms = function(portable_math{}, given->values[first + lane]...);
        unroll<Function::terms>([&](int k) { sums[k][lane] += terms[k]; });
      }
    }
    array<double, Function::terms> total{};
    for (int k = 0; k < Function::terms; ++k) {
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
    team.dispatch<map_wide_logits, void>(capped_logit{slice.cap.gain}, &wide, &wide);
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
CALIBRANT_HOST_DEVICE array<double, Function::terms> sum_logits(
    [[maybe_unused]] cpu_team team, [[maybe_unused]] const Function& function,
    [[maybe_unused]] const capped_slice<T>& slice, [[maybe_unused]] const More&... more) {
  array<double, Function::terms> total{};
#ifndef __CUDA_ARCH__
  const auto add = [&](const wide_logits& own, const auto&... others) {
    const auto sums =
        team.dispatch<sum_wide_logits, decltype(total)>(function, own.padded, &own, &others...);
    for (int k = 0; k < Function::terms; ++k) total[k] += sums[k];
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
    if (slice.cap.applies())
      team.dispatch<map_wide_logits, void>(through_cap{}, &mapped, &mapped, &own);
    store_wide(team, mapped, gradient.part(first, logit_block));
  };
  for (index_t first = 0; first < gradient.length; first += logit_block)
    map(first, widened(team, slice, first), widened(team, more, first)...);
#endif
}

/// With a cap or a support, the slice is summed again while it is in the cache. A cap keeps the
/// logits' order, so the plain sum has already found their peak, and any bad one.
template <class T>
CALIBRANT_HOST_DEVICE softmax_state summarize_logits([[maybe_unused]] cpu_team team,
                                                     [[maybe_unused]] const capped_slice<T>& slice,
                                                     [[maybe_unused]] const softmax_scale& scale,
                                                     [[maybe_unused]] float least_supported) {
#ifdef __CUDA_ARCH__
  return {};
#else
  // The scale of capped logits would send most raw ones to the slower loop.
  const softmax_scale raw = slice.cap.applies() ? softmax_scale(1 / slice.cap.gain) : scale;
  const softmax_state plain = with_softmax_loops(team.isa, [&](auto loops) {
    return summarize_blocks<decltype(loops)>(slice.logits, slice.left_out, raw);
  });
  if (math::is_missing(plain.sum) || (!slice.cap.applies() && math::is_missing(least_supported)))
    return plain;
  const float maximum =
      slice.cap(plain.sum > 0 ? static_cast<float>(plain.peak * raw.temperature) : lowest_logit);
  return scale.state(maximum,
                     sum_logits(team, softmax_terms{maximum, scale, least_supported}, slice),
                     least_supported);
#endif
}

template <class T>
CALIBRANT_HOST_DEVICE void differentiate_logits([[maybe_unused]] cpu_team team,
                                                [[maybe_unused]] const gradient_term& term,
                                                [[maybe_unused]] logit_slice<T> gradient,
                                                [[maybe_unused]] const capped_slice<T>& slice) {
#ifndef __CUDA_ARCH__
  if (slice.cap.applies() || term.line.least_supported < math::infinity<float>())
    return map_logits(team, term, gradient, slice);
  with_softmax_loops(team.isa, [&](auto loops) {
    differentiate_blocks<decltype(loops)>(slice.logits, gradient, term.line, term.scale);
  });
#endif
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
