// The backward scan along a row, a block at a time.
#pragma once

#include <calibrant/detail/backend/cpu/block_recurrence.hpp>
#include <calibrant/detail/backend/cpu/token_loops.hpp>

namespace calibrant::detail {

template <class Body>
using block_offsets = array<block<double>, Body::output_count>;

template <class Body>
struct scan_sink : lane_sink<Body> {
  block_steps& steps;
  lane_mask& any_restart;
  block_offsets<Body>& offsets;

  CALIBRANT_INLINE void write(int i, double offset) { offsets[i][this->lane] = offset; }
  CALIBRANT_INLINE void pass_left(double gain) { steps.gains[this->lane] = gain; }
  CALIBRANT_INLINE void scale_carry(double factor) { steps.factors[this->lane] = factor; }
  CALIBRANT_INLINE void scale_output(double share) { steps.shares[this->lane] = share; }
  CALIBRANT_INLINE void restart(bool yes) { any_restart |= steps.restarts[this->lane] = -int{yes}; }
};

struct scan_blocks {
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(const Pass& pass, segment part, Body body, double carry) {
    using real = typename Pass::real;
    using loop = block_loop<Pass, Body, -1>;
    segment_counts<Body> counts{};
    lane_sums<Body> sums{};
    block_buffers<Pass> buffers;
    const block_recurrence recurrence(body.decay());
    double reach = 1;
    for (index_t number = divide_up(part.end - part.begin, block_length) - 1; number >= 0;
         --number) {
      typename loop::block_type tokens(pass, part, part.begin + number * block_length, buffers);
      if (buffers.active_count == 0) {
        loop::clear(tokens);
        continue;
      }
      block_counts<Body> integers;
      alignas(64) block_outputs<Body> outputs;
      alignas(64) block_offsets<Body> offsets;
      block_steps steps;
      const auto scan_block = [&]<class Lanes>(const Lanes& active) __attribute__((always_inline)) {
        lane_mask any_restart = 0;
        loop::evaluate(tokens, body, active, sums, integers, [&](lane_sink<Body> sink) {
          return scan_sink<Body>{sink, steps, any_restart, offsets};
        });
        const affine_map solved =
            std::is_same_v<Lanes, all_lanes> && !Body::varies && any_restart == 0
                ? recurrence.solve_unbroken(steps, carry)
                : recurrence.template solve<Body::varies, Body::restarts>(steps, active, carry);
        reach *= solved.decay;
        carry = solved.gain;
        for (int lane = 0; lane < block_length; ++lane) {
          map_sink<Body> sink{{sums, integers, tokens.first, lane, active[lane]}, outputs};
          double taken = kept_if(Body::restarts ? ~steps.restarts[lane] : -1, steps.arriving[lane]);
          if constexpr (Body::scales_output) taken *= steps.shares[lane];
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
      if (reach < 0x1p-1022) reach = 0;  // subnormal numbers are slow
      loop::finish(tokens, body, outputs, integers, counts);
    }
    return scan_result<Body::sum_count>{loop::totals_of(sums, counts), {reach, carry}};
  }
};

}  // namespace calibrant::detail
