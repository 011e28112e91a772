// The backward scan along a row, a block at a time.
#pragma once

#include <calibrant/detail/backend/cpu/block_recurrence.hpp>
#include <calibrant/detail/backend/cpu/token_loops.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Body>
using block_offsets = array<block<double>, Body::output_count>;

template <class Body, class Lanes>
struct scan_sink : lane_sink<Body, Lanes> {
  block_steps& steps;
  lane_mask& any_restart;
  block_offsets<Body>& offsets;

  CALIBRANT_INLINE void write(int i, double offset) { offsets[i][this->lane] = offset; }
  CALIBRANT_INLINE void pass_left(double gain) { steps.gains[this->lane] = gain; }
  CALIBRANT_INLINE void scale_carry(double factor) { steps.factors[this->lane] = factor; }
  CALIBRANT_INLINE void scale_output(double share) { steps.shares[this->lane] = share; }
  CALIBRANT_INLINE void restart(bool yes) { any_restart |= steps.restarts[this->lane] = -int{yes}; }
};

template <class Body>
struct scan_block {
  const Body& body;
  block_recurrence recurrence;
  /// The carry's map over the blocks so far, and over all of them but the last.
  affine_map leaving;
  affine_map before{};

  template <class Block, class Lanes>
  __attribute__((always_inline)) void evaluate(const Block& tokens, const Lanes& active,
                                               bool is_full, block_work<Body> work) {
    alignas(64) block_offsets<Body> offsets;
    block_steps steps;
    lane_mask any_restart = 0;
    for (int lane = 0; lane < block_length; ++lane) {
      scan_sink<Body, Lanes> sink{{work.terms, work.integers, tokens.first, lane, active[lane]},
                                  steps,
                                  any_restart,
                                  offsets};
      evaluate_lane(tokens, body, sink);
    }
    const affine_map solved =
        is_full && !Body::varies && any_restart == 0
            ? recurrence.solve_unbroken(steps, leaving.gain)
            : recurrence.solve<Body::varies, Body::restarts>(steps, active, leaving.gain);
    before = leaving;
    leaving = {leaving.decay * solved.decay, solved.gain};
    if (leaving.decay < 0x1p-1022) leaving.decay = 0;  // subnormal numbers are slow
    for (int lane = 0; lane < block_length; ++lane) {
      auto sink = work.sink(tokens.first, active, lane);
      double taken = kept_if(Body::restarts ? ~steps.restarts[lane] : -1, steps.arriving[lane]);
      if constexpr (Body::scales_output) taken *= steps.shares[lane];
      const double value = offsets[0][lane] + taken;
      unroll<Body::output_count>([&](int i) {
        sink.write(i, static_cast<typename Body::real>(i == 0 ? value : value + offsets[i][lane]));
      });
      if constexpr (Body::observes_output) body.observe(value, sink);
    }
  }

  CALIBRANT_INLINE void undo(index_t /*first*/) { leaving = before; }
};

struct scan_blocks : knows_its_vectors {
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(int vector_bytes, const Pass& pass, segment part, Body body,
                                   double carry) {
    segment_sums<Body> sums;
    block_buffers<Pass> buffers;
    scan_block<Body> action{body, block_recurrence(body.decay(), vector_bytes), {1, carry}};
    whole_blocks<Pass, -1> whole(pass, part, buffers);
    block_loop<Pass, Body, -1>{vector_bytes, pass, body, whole, buffers, sums}.run(part, action);
    return scan_result<Body::sum_count>{sums.totals(), action.leaving};
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
