// A warp's work on a slice of logits. Each is read once, and stays in a register.
#pragma once

#include <cmath>

#include <calibrant/detail/backend/warp/packets.hpp>
#include <calibrant/detail/backend/warp/team.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Slices are short, so that some dozens of rows fill a GPU and a lane's float sums stay accurate.
inline constexpr index_t warp_slice_length = 8192;
inline constexpr index_t packet_step = index_t{packet_depth} * warp_size;

/// Σ e and Σ d·e, with d = logit − maximum.
struct float_sums {
  float sum = 0;
  float weighted = 0;

  CALIBRANT_INLINE void add(const float_sums& other) {
    sum += other.sum;
    weighted += other.weighted;
  }
};

/// The exponential takes d as it is, which carries a NaN into the sum. The product takes d with
/// a floor, or -inf would give 0·inf.
template <class Warp>
CALIBRANT_INLINE float_sums softmax_term(float distance, const softmax_scale& scale) {
  const float e = Warp::exp2(distance * scale.to_exponent);
  return {e, e * fmaxf(distance, scale.least_distance)};
}

template <class Warp>
struct lane_softmax {
  float maximum = lowest_logit;
  float_sums total;

  CALIBRANT_INLINE void raise_to(float highest, const softmax_scale& scale) {
    const float_sums shift = softmax_term<Warp>(maximum - highest, scale);
    total = {shift.sum * total.sum, shift.sum * total.weighted + shift.weighted * total.sum};
    maximum = highest;
  }

  /// Adds `logit(k, i)` for each k below `packet_depth` and i below Width, in nested sums.
  template <int Width, class Logit>
  CALIBRANT_INLINE void add(const Logit& logit, const softmax_scale& scale) {
    float highest = maximum;
    unroll<packet_depth * Width>(
        [&](int n) { highest = fmaxf(highest, logit(n / Width, n % Width)); });
    raise_to(highest, scale);
    float_sums outer;
    unroll<packet_depth>([&](int k) {
      float_sums inner;
      unroll<Width>([&](int i) { inner.add(softmax_term<Warp>(logit(k, i) - highest, scale)); });
      outer.add(inner);
    });
    total.add(outer);
  }
};

template <class Warp, class T>
CALIBRANT_INLINE softmax_state summarize_logits(warp_team<Warp> /*team*/,
                                                logit_slice<const T> logits, index_t left_out,
                                                const softmax_scale& scale) {
  const packet_split split = packet_split::of(logits);
  const index_t among_packed = left_out - split.head;
  const index_t its_packet =
      among_packed >= 0 && among_packed < split.packed ? among_packed / per_packet<T> : -1;
  lanes_of<Warp, lane_softmax<Warp>> states{};
  lanes_of<Warp, float> maxima;
  Warp::each([&](int lane) {
    for (index_t first = lane; first < split.packets; first += packet_step) {
      auto packets = load_packets<Warp>(logits, split, first);
      unroll<packet_depth>([&](int k) {
        if (first + index_t{k} * warp_size == its_packet)
          packets[k] = without_entry<T>(packets[k], static_cast<int>(among_packed % per_packet<T>));
      });
      states[lane].template add<per_packet<T>>(
          [&](int k, int i) { return unpack<T>(packets[k], i); }, scale);
    }
    for (index_t first = lane; first < split.loose; first += packet_step) {
      const auto loose = load_loose(logits, split, first, left_out);
      states[lane].template add<1>([&](int k, int /*i*/) { return loose[k]; }, scale);
    }
    maxima[lane] = states[lane].maximum;
  });

  const float maximum =
      reduce_lanes<Warp>(maxima, [](float& most, float other) { most = fmaxf(most, other); });
  lanes_of<Warp, float_sums> sums;
  Warp::each([&](int lane) {
    states[lane].raise_to(maximum, scale);
    sums[lane] = states[lane].total;
  });
  const float_sums total =
      reduce_lanes<Warp>(sums, [](float_sums& all, const float_sums& other) { all.add(other); });
  return scale.state(maximum, total.sum, total.weighted);
}

template <class Warp, class T>
CALIBRANT_INLINE void differentiate_logits(warp_team<Warp> /*team*/, logit_slice<const T> logits,
                                           logit_slice<T> gradient, gradient_line line,
                                           const softmax_scale& scale) {
  const auto gap = reinterpret_cast<std::uintptr_t>(gradient.data) -
                   reinterpret_cast<std::uintptr_t>(logits.data);
  const packet_split split =
      packet_split::of(logits, gradient.stride == 1 && gap % sizeof(packet) == 0);
  const auto slope_at = [&](float logit) {
    const float_sums term = softmax_term<Warp>(logit - line.maximum, scale);
    return term.sum * line.constant + term.weighted * line.slope;
  };
  Warp::each([&](int lane) {
    for (index_t first = lane; first < split.packets; first += packet_step) {
      const auto packets = load_packets<Warp>(logits, split, first);
      unroll<packet_depth>([&](int k) {
        const index_t number = first + index_t{k} * warp_size;
        if (number >= split.packets) return;
        Warp::store(gradient.data + split.head + number * per_packet<T>,
                    pack<T>([&](int i) { return slope_at(unpack<T>(packets[k], i)); }));
      });
    }
    for (index_t first = lane; first < split.loose; first += packet_step) {
      const auto loose = load_loose(logits, split, first);
      unroll<packet_depth>([&](int k) {
        const index_t number = first + index_t{k} * warp_size;
        if (number < split.loose) gradient[split.position(number)] = T(slope_at(loose[k]));
      });
    }
  });
}

template <class Warp, class Function, class T, class... More>
CALIBRANT_INLINE logit_terms<double> sum_logits(warp_team<Warp> /*team*/, const Function& function,
                                                const capped_slice<T>& slice, const More&... more) {
  const auto add = [](logit_terms<float>& total, const logit_terms<float>& terms) {
    unroll<3>([&](int k) { total[k] += terms[k]; });
  };
  lanes_of<Warp, logit_terms<float>> sums{};
  Warp::each([&](int lane) {
    for (index_t i = lane; i < slice.logits.length; i += warp_size)
      add(sums[lane], function(slice[i], more[i]...));
  });
  const logit_terms<float> total = reduce_lanes<Warp>(sums, add);
  return {{total[0], total[1], total[2]}};
}

template <class Warp, class Function, class T, class... More>
CALIBRANT_INLINE void map_logits(warp_team<Warp> team, const Function& function,
                                 logit_slice<T> gradient, const capped_slice<T>& slice,
                                 const More&... more) {
  team.each(0, gradient.length, [&](index_t i) {
    const float capped = slice[i];
    gradient[i] = T(function(capped, more[i]...) * slice.cap.slope(capped));
  });
}

template <class Warp, class T>
CALIBRANT_INLINE void clear_logits(warp_team<Warp> /*team*/, logit_slice<T> gradient) {
  const packet_split split = packet_split::of(gradient);
  Warp::each([&](int lane) {
    for (index_t number = lane; number < split.packets; number += warp_size) {
      Warp::store(gradient.data + split.head + number * per_packet<T>, packet{});
    }
    for (index_t i = lane; i < split.loose; i += warp_size) gradient[split.position(i)] = T{};
  });
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
