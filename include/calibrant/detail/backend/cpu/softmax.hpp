// A CPU team's work on a slice of logits: cuts it into blocks that the vector loops can take.
#pragma once

#include <algorithm>

#include <calibrant/detail/backend/cpu/softmax_vectors.hpp>
#include <calibrant/detail/backend/cpu/team.hpp>
#include <calibrant/detail/backend/cpu/token_count.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Calls `action(first, length, data, padded_length)` on each block. Strided logits, and the last
/// few of a slice, are copied and padded with -inf.
template <class T, class Action>
void for_each_logit_block(logit_slice<const T> logits, const Action& action) {
  T copy[logit_block];
  for (index_t first = 0; first < logits.length;) {
    logit_slice<const T> part = logits.part(first, logit_block);
    if (part.stride == 1 && part.length >= logit_step) {
      part.length -= part.length % logit_step;
      action(first, part.length, part.data, part.length);
    } else {
      const index_t padded = divide_up(part.length, logit_step) * logit_step;
      for (index_t i = 0; i < part.length; ++i) copy[i] = part[i];
      std::fill(copy + part.length, copy + padded, T(-math::infinity<float>()));
      action(first, part.length, copy, padded);
    }
    first += part.length;
  }
}

template <class Loops, class T>
softmax_state summarize_blocks(logit_slice<const T> logits, index_t left_out,
                               const softmax_scale& scale) {
  softmax_state state;
  float maximum = lowest_logit;
  const auto add_block = [&](index_t, index_t, const T* block, index_t padded) {
    block_sums sums{maximum, 0, 0};
    // Until a logit is above -inf, the maximum is only a stand-in.
    const index_t done = state.sum > 0 ? Loops::summarize_below(block, padded, sums, scale) : 0;
    if (done > 0) state.merge_sums(scale.state(maximum, {{sums.sum, sums.weighted}}));
    if (done == padded) return;
    sums = Loops::summarize(block + done, padded - done, maximum, scale);
    maximum = sums.maximum;
    state.merge_sums(scale.state(maximum, {{sums.sum, sums.weighted}}));
  };
  if (left_out < 0) {
    for_each_logit_block(logits, add_block);
    return state;
  }
  // The step that holds the left-out logit is copied, together with the slice's last few logits.
  const index_t whole_steps = logits.length - logits.length % logit_step;
  const index_t gap = left_out - left_out % logit_step;
  const index_t after = std::min(gap + logit_step, whole_steps);
  if (gap > 0) for_each_logit_block(logits.part(0, gap), add_block);
  if (after < whole_steps) for_each_logit_block(logits.part(after, whole_steps - after), add_block);
  T copy[2 * logit_step];
  std::fill(std::begin(copy), std::end(copy), T(-math::infinity<float>()));
  T* end = copy;
  for (index_t i = gap; i < after; ++i) *end++ = logits[i];
  for (index_t i = whole_steps; i < logits.length; ++i) *end++ = logits[i];
  copy[left_out - gap] = T(-math::infinity<float>());
  add_block(0, 0, copy, divide_up(end - copy, logit_step) * logit_step);
  return state;
}

template <class Loops, class T>
void differentiate_blocks(logit_slice<const T> logits, logit_slice<T> gradient, gradient_line line,
                          const softmax_scale& scale) {
  T copy[logit_block];
  for_each_logit_block(logits, [&](index_t first, index_t length, const T* block, index_t padded) {
    const bool in_place = gradient.stride == 1 && length == padded;
    Loops::differentiate(block, in_place ? &gradient[first] : copy, padded, line, scale);
    for (index_t i = 0; !in_place && i < length; ++i) gradient[first + i] = copy[i];
  });
}

template <class T>
CALIBRANT_HOST_DEVICE void clear_logits(cpu_team /*team*/, logit_slice<T> gradient) {
  if (gradient.stride == 1) {
    memset(static_cast<void*>(gradient.data), 0,
           static_cast<std::size_t>(gradient.length) * sizeof(T));
  } else {
    for (index_t i = 0; i < gradient.length; ++i) gradient[i] = T{};
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
