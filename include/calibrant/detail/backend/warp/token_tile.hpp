// One lane's share of 128 tokens: every 32nd, so that the warp's accesses coalesce.
#pragma once

#include <calibrant/detail/backend/warp/lanes.hpp>
#include <calibrant/detail/engine/token_pass.hpp>

namespace calibrant::detail {

/// Tokens a lane: their loads are all issued before the first is used.
inline constexpr int tile_depth = 4;
inline constexpr index_t tile_length = index_t{tile_depth} * warp_size;

/// A lane's running sums.
template <class Body>
struct lane_totals {
  array<typename Body::sum_type, Body::sum_count> sums{};
  array<int, Body::sum_count> counts{};
};

template <class Warp, class Body>
CALIBRANT_INLINE array<double, Body::sum_count> add_up_lanes(
    const lanes_of<Warp, lane_totals<Body>>& totals) {
  array<double, Body::sum_count> whole{};
  unroll<Body::sum_count>([&](int i) {
    lanes_of<Warp, double> parts;
    Warp::each([&](int lane) {
      parts[lane] = static_cast<double>(totals[lane].sums[i]) + totals[lane].counts[i];
    });
    whole[i] = reduce_lanes<Warp>(parts, [](double& sum, double other) { sum += other; });
  });
  return whole;
}

/// Bit k is set if token `first + 32·k` is in the segment and unmasked.
template <class Pass>
CALIBRANT_INLINE unsigned active_bits(const Pass& pass, const segment& part, index_t first) {
  unsigned bits = 0;
  unroll<tile_depth>([&](int k) {
    const index_t token = first + index_t{k} * warp_size;
    if (token >= part.begin && token < part.end && pass.is_active(part, token)) bits |= 1U << k;
  });
  return bits;
}

/// Value is the type in which the body's outputs wait to be stored.
template <class Pass, class Body, class Value>
struct token_tile {
  using real = typename Pass::real;

  index_t first = 0;
  unsigned active = 0;
  unsigned restarts = 0;
  bool alarm = false;
  array<array<Value, Body::output_count>, tile_depth> outputs{};
  array<double, tile_depth> gains{};
  array<double, tile_depth> factors{};

  [[nodiscard]] CALIBRANT_INLINE index_t token(int k) const {
    return first + index_t{k} * warp_size;
  }
  [[nodiscard]] CALIBRANT_INLINE bool is_active(int k) const { return (active >> k & 1U) != 0; }

  CALIBRANT_INLINE void evaluate(const Pass& pass, const segment& part, const Body& body,
                                 lane_totals<Body>& totals) {
    array<array<real, Pass::input_count>, tile_depth> inputs{};
    unroll<tile_depth>([&](int k) {
      if (is_active(k)) inputs[k] = pass.load(part, token(k));
    });
    unroll<tile_depth>([&](int k) {
      sink each = sink_of(k, totals);
      if (is_active(k)) body(inputs[k], each);
    });
  }

  /// What a scan multiplies the carry by at token k.
  [[nodiscard]] CALIBRANT_INLINE double decay(int k, const Body& body) const {
    return !is_active(k) ? 1 : taken(k, body.decay());
  }

  CALIBRANT_INLINE void add_carry(int k, double carry, const Body& body,
                                  lane_totals<Body>& totals) {
    unroll<Body::output_count>(
        [&](int i) { outputs[k][i] += i == 0 ? taken(k, carry) : outputs[k][0]; });
    if constexpr (Body::observes_output) {
      sink each = sink_of(k, totals);
      if (is_active(k)) body.observe(outputs[k][0], each);
    }
  }

  /// Reports before it stores: a pass may write over the column that it reads.
  CALIBRANT_INLINE void store(const Pass& pass, const segment& part, const Body& body) const {
    for (int k = 0; alarm && k < tile_depth && token(k) < part.end; ++k) {
      pass.report_flags(part, token(k), body);
    }
    unroll<tile_depth>([&](int k) {
      if (token(k) >= part.end) return;
      unroll<Body::output_count>([&](int i) {
        const real value = is_active(k) ? static_cast<real>(outputs[k][i]) : 0;
        if (is_bad_output<Body>(value)) pass.report_output(part, token(k));
        if (pass.outputs[i].data != nullptr) pass.outputs[i].at(part, token(k)) = value;
      });
    });
  }

 private:
  struct sink {
    lane_totals<Body>& totals;
    array<Value, Body::output_count>& written;
    double& gain;
    double& factor;
    bool& alarm;
    unsigned& restarts;
    unsigned bit;
    index_t token;

    CALIBRANT_INLINE void flag_input(int /*i*/, bool bad) { alarm = math::either(alarm, bad); }
    CALIBRANT_INLINE void flag_rule(int i, bool broken) { flag_input(i, broken); }
    CALIBRANT_INLINE void count(int i, bool yes) { totals.counts[i] += int{yes}; }
    CALIBRANT_INLINE void add(int i, typename Body::sum_type value) { totals.sums[i] += value; }
    CALIBRANT_INLINE void write(int i, Value value) { written[i] = value; }
    CALIBRANT_INLINE void pass_left(double value) { gain = value; }
    CALIBRANT_INLINE void scale_carry(double value) { factor = value; }
    [[nodiscard]] CALIBRANT_INLINE bool is_token(index_t other) const { return token == other; }
    CALIBRANT_INLINE void restart(bool yes) { restarts |= yes ? bit : 0; }
  };

  CALIBRANT_INLINE sink sink_of(int k, lane_totals<Body>& totals) {
    return sink{totals, outputs[k], gains[k], factors[k], alarm, restarts, 1U << k, token(k)};
  }
  /// Token k's share of a carry.
  [[nodiscard]] CALIBRANT_INLINE double taken(int k, double carry) const {
    if (Body::restarts && (restarts >> k & 1U) != 0) return 0;
    return Body::varies ? factors[k] * carry : carry;
  }
};

}  // namespace calibrant::detail
