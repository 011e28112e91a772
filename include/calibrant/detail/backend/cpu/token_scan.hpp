// The backward scan along a row, a block at a time.
#pragma once

#include <calibrant/detail/backend/cpu/token_loops.hpp>

namespace calibrant::detail {

/// Solves carry[t] = gain[t] + decay · carry[t + 1] over a block. Each solver returns the factor by
/// which the incoming carry reaches the block's first token.
class block_recurrence {
  static constexpr int step = 4;

 public:
  /// The entries past the block stay 0.
  alignas(64) array<double, block_length + step> gain{};
  /// Entry t leaves token t; the last comes in from the right.
  alignas(64) array<double, block_length + 1> carry;
  /// All ones at a token that takes no carry.
  alignas(64) block<lane_mask> restarts{};
  /// What a token scales its carry by, if the body `varies`.
  alignas(64) block<double> factors;
  /// The same for the carry that it adds to its output, if the body `scales_output`.
  alignas(64) block<double> shares;

  CALIBRANT_INLINE explicit block_recurrence(double decay)
      : d1_(decay), d2_(d1_ * d1_), d3_(d2_ * d1_), d4_(d2_ * d2_) {
    for (int t = 0; t < block_length; t += step) across_ *= d4_;
  }

  /// Each carry follows from the one four tokens on, so four of them fill a vector.
  __attribute__((always_inline)) double solve_unbroken(double incoming) {
    using quad = double __attribute__((vector_size(step * sizeof(double))));
    carry[block_length] = incoming;
    quad later{incoming, incoming, incoming, incoming};
    quad reach{d4_, d3_, d2_, d1_};
#pragma GCC unroll 16
    for (int t = block_length - step; t >= 0; t -= step) {
      quad gains[step];
#pragma GCC unroll 4
      for (int k = 0; k < step; ++k) std::memcpy(&gains[k], &gain[t + k], sizeof(quad));
      later = (gains[0] + d1_ * gains[1] + d2_ * gains[2] + d3_ * gains[3]) + reach * later;
      reach = quad{d4_, d4_, d4_, d4_};
      std::memcpy(&carry[t], &later, sizeof later);
    }
    return across_;
  }

  template <bool Varies, class Lanes>
  CALIBRANT_INLINE double solve_in_turn(const Lanes& active, double incoming) {
    carry[block_length] = incoming;
    double across = 1;
    for (int t = block_length - 1; t >= 0; --t) {
      const double own = Varies ? factors[t] * d1_ : d1_;
      const double decay = math::select(active[t] != 0, kept_if(~restarts[t], own), 1.0);
      carry[t] = incoming = decay * incoming + kept_if(active[t], gain[t]);
      across *= decay;
    }
    return across;
  }

 private:
  double d1_, d2_, d3_, d4_;
  double across_ = 1;
};

template <class Body>
struct scan_sink : lane_sink<Body> {
  block_recurrence& recurrence;
  lane_mask& any_restart;
  array<block<double>, Body::output_count>& offsets;

  CALIBRANT_INLINE void write(int i, double offset) { offsets[i][this->lane] = offset; }
  CALIBRANT_INLINE void pass_left(double gain) { recurrence.gain[this->lane] = gain; }
  CALIBRANT_INLINE void scale_carry(double factor) { recurrence.factors[this->lane] = factor; }
  CALIBRANT_INLINE void scale_output(double share) { recurrence.shares[this->lane] = share; }
  CALIBRANT_INLINE void restart(bool yes) {
    any_restart |= recurrence.restarts[this->lane] = -int{yes};
  }
};

struct scan_blocks {
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(const Pass& pass, segment part, Body body, double carry) {
    using real = typename Pass::real;
    using loop = block_loop<Pass, Body, -1>;
    segment_counts<Body> counts{};
    lane_sums<Body> sums{};
    block_buffers<Pass> buffers;
    block_recurrence recurrence(body.decay());
    double reach = 1;
    for (index_t number = divide_up(part.end - part.begin, block_length) - 1; number >= 0;
         --number) {
      typename loop::block_type tokens(pass, part, part.begin + number * block_length, buffers);
      if (buffers.active_count == 0) {
        loop::clear(tokens);
        continue;
      }
      block_counts<Body> integers;
      block_outputs<Body> outputs;
      array<block<double>, Body::output_count> offsets;
      const auto scan_block = [&]<class Lanes>(const Lanes& active) __attribute__((always_inline)) {
        lane_mask any_restart = 0;
        loop::evaluate(tokens, body, active, sums, integers, [&](lane_sink<Body> sink) {
          return scan_sink<Body>{sink, recurrence, any_restart, offsets};
        });
        if (std::is_same_v<Lanes, all_lanes> && !Body::varies && any_restart == 0) {
          reach *= recurrence.solve_unbroken(carry);
        } else {
          reach *= recurrence.template solve_in_turn<Body::varies>(active, carry);
        }
        for (int lane = 0; lane < block_length; ++lane) {
          map_sink<Body> sink{{sums, integers, tokens.first, lane, active[lane]}, outputs};
          double taken =
              kept_if(Body::restarts ? ~recurrence.restarts[lane] : -1, recurrence.carry[lane + 1]);
          if constexpr (Body::scales_output) taken *= recurrence.shares[lane];
          const double value = offsets[0][lane] + taken;
          unroll<Pass::output_count>([&](int i) {
            sink.write(i, static_cast<real>(i == 0 ? value : value + offsets[i][lane]));
          });
          if constexpr (Body::observes_output) body.observe(value, sink);
        }
      };
      if (buffers.active_count == block_length) {
        scan_block(all_lanes{});
      } else {
        scan_block(buffers.active);
      }
      carry = recurrence.carry[0];
      if (reach < 0x1p-1022) reach = 0;  // subnormal numbers are slow
      loop::finish(tokens, body, outputs, integers, counts);
    }
    return scan_result<Body::sum_count>{loop::totals_of(sums, counts), {reach, carry}};
  }
};

}  // namespace calibrant::detail
