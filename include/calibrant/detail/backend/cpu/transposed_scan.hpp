// The backward scan over arrays of [steps, environments]: each lane has a carry of its own.
#pragma once

#include <calibrant/detail/backend/cpu/token_loops.hpp>

namespace calibrant::detail {

/// What one token says about its carry.
template <class Body>
struct step_sink : lane_sink<Body> {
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

struct transposed_scan_blocks {
  /// Takes `band` and the `steps` - 1 rows before it. `carries` has whole blocks.
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(const Pass& pass, segment band, index_t steps, Body body,
                                   double* carries) {
    using loop = block_loop<Pass, Body, 0>;
    segment_counts<Body> counts{};
    lane_sums<Body> sums{};
    block_buffers<Pass> buffers;
    for (const index_t end = band.row - steps; band.row > end; --band.row) {
      for (index_t first = band.begin; first < band.end; first += block_length) {
        const typename loop::block_type tokens(pass, band, first, buffers);
        if (buffers.active_count == 0) {
          loop::clear(tokens);
          continue;
        }
        block_counts<Body> integers;
        alignas(64) block_outputs<Body> outputs;
        double* const own = carries + (first - band.begin);
        if (buffers.active_count == block_length) {
          step(tokens, body, all_lanes{}, own, sums, integers, outputs);
        } else {
          step(tokens, body, buffers.active, own, sums, integers, outputs);
        }
        loop::finish(tokens, body, outputs, integers, counts);
      }
    }
    return loop::totals_of(sums, counts);
  }

 private:
  template <class Block, class Body, class Lanes>
  CALIBRANT_INLINE static void step(const Block& tokens, const Body& body, const Lanes& active,
                                    double* __restrict carries, lane_sums<Body>& sums,
                                    block_counts<Body>& integers, block_outputs<Body>& outputs) {
    using real = typename Body::real;
    const double decay = body.decay();
    for (int lane = 0; lane < block_length; ++lane) {
      const lane_mask on = active[lane];
      step_sink<Body> said{{sums, integers, tokens.first, lane, on}};
      array<real, Body::reads::size> inputs;
      tokens.load(lane, on, inputs);
      body(inputs, said);
      const double taken = kept_if(said.goes_on, carries[lane]);
      carries[lane] = math::select(on != 0, said.gain + said.factor * decay * taken, carries[lane]);
      const double value = said.offsets[0] + said.share * taken;
      map_sink<Body> sink{{sums, integers, tokens.first, lane, on}, outputs};
      unroll<Body::output_count>([&](int i) {
        sink.write(i, static_cast<real>(i == 0 ? value : value + said.offsets[i]));
      });
      if constexpr (Body::observes_output) body.observe(value, sink);
    }
  }
};

}  // namespace calibrant::detail
