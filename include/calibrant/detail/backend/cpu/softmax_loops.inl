// The logits loops, for any vector width. Each instruction set includes this file in a struct that
// defines `floats`, `words`, `larger`, `multiply_add`, `any`, and `load` and `store` for float16,
// with CALIBRANT_TARGET set to its attribute. So no vector passes between functions of different
// targets, which GCC gets wrong where it does not inline.

static constexpr index_t width = sizeof(floats) / sizeof(float);

CALIBRANT_TARGET static floats splat(float value) {
  return value - floats{};
}

template <class Vector>
CALIBRANT_TARGET static Vector load_bytes(const void* source) {
  Vector loaded;
  std::memcpy(&loaded, source, sizeof loaded);
  return loaded;
}

// Logits move two vectors at a time, in whichever order is cheapest; a store undoes the order.
CALIBRANT_TARGET static void load_pair(const float* logits, floats& first, floats& second) {
  first = load_bytes<floats>(logits);
  second = load_bytes<floats>(logits + width);
}

CALIBRANT_TARGET static void load_pair(const float16* logits, floats& first, floats& second) {
  first = load(logits);
  second = load(logits + width);
}

CALIBRANT_TARGET static void load_pair(const bfloat16* logits, floats& first, floats& second) {
  const auto both = load_bytes<words>(logits);
  first = (floats)(both << 16U);
  second = (floats)(both & 0xffff0000U);
}

CALIBRANT_TARGET static void store_pair(float* target, floats first, floats second) {
  std::memcpy(target, &first, sizeof first);
  std::memcpy(target + width, &second, sizeof second);
}

CALIBRANT_TARGET static void store_pair(float16* target, floats first, floats second) {
  store(target, first);
  store(target + width, second);
}

CALIBRANT_TARGET static words round_to_upper_half(floats values) {
  const auto bits = (words)values;
  return bits + 0x7fffU + ((bits >> 16U) & 1U);
}

CALIBRANT_TARGET static void store_pair(bfloat16* target, floats first, floats second) {
  const words both =
      round_to_upper_half(first) >> 16U | (round_to_upper_half(second) & 0xffff0000U);
  std::memcpy(static_cast<void*>(target), &both, sizeof both);
}

// Conversions that keep the order.
using halves = std::uint16_t __attribute__((vector_size(sizeof(floats) / 2)));

template <class T>
CALIBRANT_TARGET static void widen(const T* logits, float* wide, index_t count) {
  for (index_t i = 0; i < count; i += width) {
    prefetch_logits<width>(logits + i);
    floats values;
    if constexpr (std::is_same_v<T, float16>) {
      values = load(logits + i);
    } else if constexpr (std::is_same_v<T, bfloat16>) {
      halves bits;
      std::memcpy(&bits, logits + i, sizeof bits);
      values = (floats)(__builtin_convertvector(bits, words) << 16U);
    } else {
      values = load_bytes<floats>(logits + i);
    }
    std::memcpy(wide + i, &values, sizeof values);
  }
}

template <class T>
CALIBRANT_TARGET static void narrow(const float* wide, T* target, index_t count) {
  for (index_t i = 0; i < count; i += width) {
    const auto values = load_bytes<floats>(wide + i);
    if constexpr (std::is_same_v<T, float16>) {
      store(target + i, values);
    } else if constexpr (std::is_same_v<T, bfloat16>) {
      const auto bits = __builtin_convertvector(round_to_upper_half(values) >> 16U, halves);
      std::memcpy(static_cast<void*>(target + i), &bits, sizeof bits);
    } else {
      std::memcpy(target + i, &values, sizeof values);
    }
  }
}

/// A minimax fit to `Scale` · 2^f on [-0.5, 0.5]: exact at 0, and within 1e-7. Each step is taken
/// for all vectors before the next, so that the processor has independent work at hand.
template <int Scale, int Count>
CALIBRANT_TARGET __attribute__((always_inline)) static inline void power_of_two(const floats* f,
                                                                                floats* series) {
  constexpr float terms[] = {0.00967151299F, 0.0555073358F, 0.240222424F, 0.693147004F, 1};
#pragma GCC unroll 4
  for (int k = 0; k < Count; ++k) series[k] = splat(Scale * 0.00132647273F);
#pragma GCC unroll 5
  for (const float term : terms) {
#pragma GCC unroll 4
    for (int k = 0; k < Count; ++k) series[k] = multiply_add(series[k], f[k], splat(Scale * term));
  }
}

/// 2^(distance · to_exponent), for exponents from -127, which gives exactly 0, up to 0.
CALIBRANT_TARGET static floats exponential(floats distance, floats to_exponent) {
  const floats round_shift = splat(0x1.8p23F + 127);  // leaves the biased exponent in the low bits
  const floats shifted = multiply_add(distance, to_exponent, round_shift);
  const floats f = multiply_add(distance, to_exponent, round_shift - shifted);
  floats series;
  power_of_two<1, 1>(&f, &series);
  return series * (floats)((words)shifted << 23U);
}

CALIBRANT_TARGET static double add_lanes(floats values) {
  double total = 0;
  for (index_t lane = 0; lane < width; ++lane) total += values[lane];
  return total;
}

/// `count` is a multiple of four vectors here and below.
template <class T>
CALIBRANT_TARGET static float maximum(const T* logits, index_t count, float so_far) {
  floats best[4] = {splat(so_far), splat(so_far), splat(so_far), splat(so_far)};
  for (index_t i = 0; i < count; i += 4 * width) {
    floats next[4];
    load_pair(logits + i, next[0], next[1]);
    load_pair(logits + i + 2 * width, next[2], next[3]);
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) best[k] = larger(best[k], next[k]);
  }
  const floats all = larger(larger(best[0], best[1]), larger(best[2], best[3]));
  for (index_t lane = 0; lane < width; ++lane) so_far = all[lane] > so_far ? all[lane] : so_far;
  return so_far;
}

/// Most logits lie below the maximum so far, and not so far below that they underflow. While they
/// do, this needs no pass for the maximum and no clamp. Returns how many logits it has summed.
template <class T>
CALIBRANT_TARGET static index_t summarize_below(const T* logits, index_t count, block_sums& total,
                                                const softmax_scale& scale) {
  // As unsigned bits, a gap that is negative or NaN is above any limit.
  const auto widest = (words)splat(-scale.least_distance);
  const floats to_exponent = splat(-scale.to_exponent);
  const floats round_shift = splat(0x1.8p23F);
  floats sum{};
  floats weighted[2]{};
  index_t done = 0;
  for (; done < count; done += 4 * width) {
    prefetch_logits<4 * width>(logits + done);
    floats gap[4];
    floats f[4];
    floats e[4];
    words power[4];
    load_pair(logits + done, gap[0], gap[1]);
    load_pair(logits + done + 2 * width, gap[2], gap[3]);
    words seen = widest;
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      gap[k] = splat(total.maximum) - gap[k];
      const auto bits = (words)gap[k];
      seen = seen > bits ? seen : bits;
      const floats shifted = multiply_add(gap[k], to_exponent, round_shift);
      f[k] = multiply_add(gap[k], to_exponent, round_shift - shifted);
      power[k] = (words)shifted << 23U;
    }
    if (any(seen ^ widest)) break;
    power_of_two<4, 4>(f, e);  // times 4, so that 2^-127 is still a normal number
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      e[k] = (floats)((words)e[k] + power[k]);
      weighted[k % 2] = multiply_add(e[k], gap[k], weighted[k % 2]);
    }
    sum += (e[0] + e[1]) + (e[2] + e[3]);
  }
  total.sum = add_lanes(sum) / 4;
  total.weighted = -add_lanes(weighted[0] + weighted[1]) / 4;
  return done;
}

/// Takes any logits. It makes two passes over a block that stays in the first-level cache, while
/// the next block is fetched.
template <class T>
CALIBRANT_TARGET static block_sums summarize(const T* logits, index_t count, float maximum_so_far,
                                             const softmax_scale& scale) {
  const float peak = maximum(logits, count, maximum_so_far);
  const floats peaks = splat(peak);
  const floats least = splat(scale.least_distance);
  const floats to_exponent = splat(scale.to_exponent);
  floats sum{};
  floats weighted{};
  for (index_t i = 0; i < count; i += 4 * width) {
    prefetch_logits<4 * width>(logits + i);
    floats d[4];
    floats e[4];
    load_pair(logits + i, d[0], d[1]);
    load_pair(logits + i + 2 * width, d[2], d[3]);
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) {
      d[k] = larger(least, d[k] - peaks);
      e[k] = exponential(d[k], to_exponent);
    }
    sum += (e[0] + e[1]) + (e[2] + e[3]);
    weighted = multiply_add(e[0], d[0], weighted);
    weighted += multiply_add(e[1], d[1], multiply_add(e[2], d[2], e[3] * d[3]));
  }
  return {peak, add_lanes(sum), add_lanes(weighted)};
}

template <class T>
CALIBRANT_TARGET static void differentiate(const T* logits, T* gradient, index_t count,
                                           gradient_line line, const softmax_scale& scale) {
  const floats peaks = splat(line.maximum);
  const floats least = splat(scale.least_distance);
  const floats to_exponent = splat(scale.to_exponent);
  for (index_t i = 0; i < count; i += 2 * width) {
    prefetch_logits<2 * width>(logits + i);
    prefetch_logits<2 * width>(gradient + i);
    floats values[2];
    load_pair(logits + i, values[0], values[1]);
#pragma GCC unroll 2
    for (floats& value : values) {
      const floats d = larger(least, value - peaks);
      value =
          exponential(d, to_exponent) * multiply_add(splat(line.slope), d, splat(line.constant));
    }
    store_pair(gradient + i, values[0], values[1]);
  }
}

#undef CALIBRANT_TARGET
