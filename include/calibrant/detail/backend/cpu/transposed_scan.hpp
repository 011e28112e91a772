// The backward scan over arrays of [steps, environments]: each lane has a carry of its own.
#pragma once

#include <calibrant/detail/backend/cpu/token_loops.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Records how one token changes its carry.
template <class Body, class Lanes>
struct step_sink : lane_sink<Body, Lanes> {
  array<double, Body::output_count> offsets{};
  double gain = 0;
  double factor = 1;
  double share = 1;
  lane_mask goes_on = -1;

  CALIBRANT_INLINE void write(int i, double offset) { offsets[i] = offset; }
  CALIBRANT_INLINE void pass_left(double value) { gain = value; }
  CALIBRANT_INLINE void scale_carry(double value) { factor = value; }
  CALIBRANT_INLINE void scale_output(double value) { share = value; }
  CALIBRANT_INLINE void restart(bool yes) { goes_on = int{yes} - 1; }
};

template <class Body>
struct step_block {
  const Body& body;
  /// The band's carries, and the index of its first lane.
  double* carries;
  index_t begin;
  /// The carries of the last block, as they were before it.
  block<double>& before;

  template <class Block, class Lanes>
  CALIBRANT_INLINE void evaluate(const Block& tokens, const Lanes& active, bool /*is_full*/,
                                 block_work<Body> work) const {
    step(tokens, active, carries + (tokens.first - begin), work);
  }

  CALIBRANT_INLINE void undo(index_t first) const {
    copy_block(before.items, carries + (first - begin));
  }

  template <class Block, class Lanes>
  CALIBRANT_INLINE void step(const Block& tokens, const Lanes& active, double* __restrict own,
                             block_work<Body> work) const {
    const double decay = body.decay();
    for (int lane = 0; lane < block_length; ++lane) {
      const lane_mask on = active[lane];
      step_sink<Body, Lanes> said{{work.terms, work.integers, tokens.first, lane, on}};
      evaluate_lane(tokens, body, said);
      const double carry = own[lane];
      if constexpr (std::is_same_v<Lanes, all_lanes>) before[lane] = carry;
      const double taken = kept_if(said.goes_on, carry);
      own[lane] = math::select(on != 0, said.gain + said.factor * decay * taken, carry);
      const double value = said.offsets[0] + said.share * taken;
      auto sink = work.sink(tokens.first, active, lane);
      unroll<Body::output_count>([&](int i) {
        sink.write(i, static_cast<typename Body::real>(i == 0 ? value : value + said.offsets[i]));
      });
      if constexpr (Body::observes_output) body.observe(value, sink);
    }
  }
};

struct transposed_scan_blocks : knows_its_vectors {
  /// Takes `band` and the `steps` - 1 rows before it. `carries` has whole blocks.
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(int vector_bytes, const Pass& pass, segment band, index_t steps,
                                   Body body, double* carries) {
    segment_sums<Body> sums;
    block_buffers<Pass> buffers;
    alignas(64) block<double> before;
    step_block<Body> action{body, carries, band.begin, before};
    whole_blocks<Pass, 0> whole(pass, band, buffers);
    for (const index_t last = band.row - steps + 1;; --band.row, whole.move_to_row_before()) {
      block_loop<Pass, Body, 0>{vector_bytes, pass, body, whole, buffers, sums}.run(band, action);
      if (band.row == last) return sums.totals();
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
