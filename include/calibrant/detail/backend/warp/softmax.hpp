// A warp's work on a slice of logits. Each is read once, and stays in a register.
#pragma once

#include <cmath>

#include <calibrant/detail/backend/warp/packets.hpp>
#include <calibrant/detail/backend/warp/team.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Slices are short, so that some dozens of rows fill a GPU and a lane's float sums stay accurate.
inline constexpr index_t warp_slice_length = 8192;

/// On the hardware's approximations. Near 1 a power has too few digits, and a minimax fit takes
/// over.
template <class Warp>
struct warp_math {
  using real = float;
  static constexpr float underflow = 127;

  CALIBRANT_INLINE static float at_most(float x, float limit) {
    return fminf(math::abs(x), math::abs(limit));
  }
  CALIBRANT_INLINE static decayed<float> decay(float x) {
    const float power = Warp::exp2(-x);
    const float series = x * polynomial(x, -0.693147181F, 0.240225889F, -0.0554921997F,
                                        0.00954608592F, -0.001158731F);
    return {power, x < 0.5F ? series : power - 1};
  }
  CALIBRANT_INLINE static float larger_power(float a, float b) { return Warp::exp2(fmaxf(a, b)); }
  CALIBRANT_INLINE static float log2(float x) { return Warp::log2(x); }
};

template <int Count>
CALIBRANT_INLINE void add_terms(array<float, Count>& total, const array<float, Count>& terms) {
  unroll<Count>([&](int k) { total[k] += terms[k]; });
}

/// A lane's three sums for `softmax_scale::state`, from the maximum that it has seen so far.
template <class Warp>
struct lane_softmax {
  float maximum = lowest_logit;
  array<float, 3> total{};

  /// The exponential takes d as it is, which carries a NaN into the sum. The product takes d with
  /// a floor, or -inf would give 0·inf.
  CALIBRANT_INLINE static array<float, 2> term(float distance, const softmax_scale& scale) {
    const float e = Warp::exp2(distance * scale.to_exponent);
    return {{e, e * fmaxf(distance, scale.least_distance)}};
  }

  CALIBRANT_INLINE void raise_to(float highest, const softmax_scale& scale) {
    const array<float, 2> shift = term(maximum - highest, scale);
    total = {{shift[0] * total[0], shift[0] * total[1] + shift[1] * total[0], shift[0] * total[2]}};
    maximum = highest;
  }

  template <int Size>
  CALIBRANT_INLINE void add(const array<float, Size>& logits, const softmax_scale& scale,
                            float least_supported) {
    float highest = maximum;
    unroll<Size>([&](int n) { highest = fmaxf(highest, logits[n]); });
    raise_to(highest, scale);
    array<float, 3> sums{};
    unroll<Size>([&](int n) {
      const array<float, 2> own = term(logits[n] - highest, scale);
      sums[0] += own[0];
      sums[1] += own[1];
      if (logits[n] >= least_supported) sums[2] += own[0];
    });
    add_terms(total, sums);
  }
};

template <class Warp, class T>
CALIBRANT_INLINE softmax_state summarize_logits(warp_team<Warp> /*team*/,
                                                const capped_slice<T>& slice,
                                                const softmax_scale& scale, float least_supported) {
  lanes_of<Warp, lane_softmax<Warp>> states{};
  lanes_of<Warp, float> maxima;
  Warp::each([&](int lane) {
    const auto add = [&](const auto& /*tile*/, const auto& logits) {
      states[lane].add(logits, scale, least_supported);
    };
    for_each_tile<Warp>(lane, packet_split::of(slice.logits), add, slice);
    maxima[lane] = states[lane].maximum;
  });

  const float maximum =
      reduce_lanes<Warp>(maxima, [](float& most, float other) { most = fmaxf(most, other); });
  lanes_of<Warp, array<float, 3>> sums;
  Warp::each([&](int lane) {
    states[lane].raise_to(maximum, scale);
    sums[lane] = states[lane].total;
  });
  const array<float, 3> total =
      reduce_lanes<Warp>(sums, [](auto& all, const auto& other) { add_terms(all, other); });
  return scale.state(maximum, {{total[0], total[1], total[2]}}, least_supported);
}

template <class Warp, class Function, class T, class... More>
CALIBRANT_INLINE array<double, Function::terms> sum_logits(warp_team<Warp> /*team*/,
                                                           const Function& function,
                                                           const capped_slice<T>& slice,
                                                           const More&... more) {
  lanes_of<Warp, array<float, Function::terms>> sums{};
  Warp::each([&](int lane) {
    const auto add = [&]<class Tile>(const Tile& /*tile*/, const auto&... logits) {
      const auto terms = [&](int n) { return function(warp_math<Warp>{}, logits[n]...); };
      unroll<Tile::size>([&](int n) { add_terms(sums[lane], terms(n)); });
    };
    for_each_tile<Warp>(lane, packet_split::of(slice.logits, more.logits...), add, slice, more...);
  });
  const auto total =
      reduce_lanes<Warp>(sums, [](auto& all, const auto& other) { add_terms(all, other); });
  array<double, Function::terms> wide;
  unroll<Function::terms>([&](int k) { wide[k] = total[k]; });
  return wide;
}

template <class Warp, class Function, class T, class... More>
CALIBRANT_INLINE void map_logits(warp_team<Warp> /*team*/, const Function& function,
                                 logit_slice<T> gradient, const capped_slice<T>& slice,
                                 const More&... more) {
  const auto write = [&]<class Tile>(const Tile& tile, const auto& own, const auto&... others) {
    const auto value = [&](int n) { return function(warp_math<Warp>{}, own[n], others[n]...); };
    array<float, Tile::size> slopes;
    unroll<Tile::size>([&](int n) { slopes[n] = value(n); });
    if (slice.cap.applies())
      unroll<Tile::size>([&](int n) { slopes[n] *= logit_cap::slope(own[n]); });
    unroll<Tile::depth>([&](int run) {
      if (!tile.has(run)) return;
      if constexpr (Tile::width > 1) {
        Warp::store(tile.address(gradient, run),
                    pack<T>([&](int i) { return slopes[run * Tile::width + i]; }));
      } else {
        *tile.address(gradient, run) = T(slopes[run]);
      }
    });
  };
  const packet_split split = packet_split::of(slice.logits, more.logits..., gradient);
  Warp::each([&](int lane) { for_each_tile<Warp>(lane, split, write, slice, more...); });
}

template <class Warp, class T>
CALIBRANT_INLINE void differentiate_logits(warp_team<Warp> team, const gradient_term& term,
                                           logit_slice<T> gradient, const capped_slice<T>& slice) {
  map_logits(team, term, gradient, slice);
}

template <class Warp, class T>
CALIBRANT_INLINE void clear_logits(warp_team<Warp> /*team*/, logit_slice<T> gradient) {
  const packet_split split = packet_split::of(gradient);
  Warp::each([&](int lane) {
    for (logit_tile<per_packet<T>, 1> tile{split, lane}; tile.has(0); tile.first += warp_size)
      Warp::store(tile.address(gradient, 0), packet{});
    for (logit_tile<1, 1> tile{split, lane}; tile.has(0); tile.first += warp_size)
      *tile.address(gradient, 0) = T{};
  });
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
