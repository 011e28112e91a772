// Runs scalar token bodies at vector speed. Every loop over lanes has a fixed length and no
// branch, which is what GCC and Clang need to vectorise it at -O2.
#pragma once

#include <calibrant/detail/backend/cpu/token_block.hpp>

namespace calibrant::detail {

/// A running sum for each lane, so that adding needs no order between lanes.
template <class Body>
using lane_sums = array<block<typename Body::sum_type>, Body::sum_count>;

/// What a block's lanes add up as integers, which compilers keep in registers.
template <class Body>
struct block_counts {
  static_assert(block_length < 128);

  /// A byte for each count, so that one sum across a vector serves four.
  array<int, (Body::sum_count + 3) / 4> packed{};
  int alarms = 0;

  CALIBRANT_INLINE void add(int i, lane_mask yes) { packed[i / 4] += yes & (1 << (i % 4 * 8)); }
  CALIBRANT_INLINE int operator[](int i) const { return (packed[i / 4] >> (i % 4 * 8)) & 0xff; }
};

/// The same over a segment.
template <class Body>
using segment_counts = array<index_t, Body::sum_count>;

/// The sink of one lane, without its outputs.
template <class Body>
struct lane_sink {
  lane_sums<Body>& sums;
  block_counts<Body>& integers;
  index_t first;
  int lane;
  lane_mask on;

  [[nodiscard]] CALIBRANT_INLINE bool is_token(index_t token) const {
    return lane == static_cast<int>(math::clamp<index_t>(token - first, -1, block_length));
  }

  /// A masked lane may raise a false alarm, which the report then dismisses.
  CALIBRANT_INLINE void flag_input(int /*i*/, bool bad) { integers.alarms += int{bad}; }
  CALIBRANT_INLINE void flag_rule(int i, bool broken) { flag_input(i, broken); }
  CALIBRANT_INLINE void count(int i, bool yes) { integers.add(i, on & -int{yes}); }

  template <class T>
  CALIBRANT_INLINE void add(int i, T value) {
    sums[i][lane] += static_cast<typename Body::sum_type>(kept_if(on, value));
  }
};

/// Local, so that the compiler knows that writing them changes no input.
template <class Body>
using block_outputs = array<block<typename Body::real>, Body::output_count>;

template <class Body>
struct map_sink : lane_sink<Body> {
  block_outputs<Body>& outputs;

  CALIBRANT_INLINE void write(int i, typename Body::real value) {
    const auto kept = outputs[i][this->lane] = kept_if(this->on, value);
    this->flag_input(i, is_bad_output<Body>(kept));
  }
};

/// The state of one loop over a segment.
template <class Pass, class Body, int Direction>
struct block_loop {
  using real = typename Pass::real;
  using block_type = token_block<Pass, Direction>;
  /// Full blocks get a loop of their own, but not in double: it would only slow the build.
  static constexpr bool specialises = std::is_same_v<real, float>;

  /// `make_sink` adds the outputs to a lane's sink.
  template <class Lanes, class MakeSink>
  CALIBRANT_INLINE static void evaluate(const block_type& tokens, const Body& body,
                                        const Lanes& active, lane_sums<Body>& sums,
                                        block_counts<Body>& integers, const MakeSink& make_sink) {
    for (int lane = 0; lane < block_length; ++lane) {
      auto sink = make_sink(lane_sink<Body>{sums, integers, tokens.first, lane, active[lane]});
      array<real, Pass::input_count> inputs;
      tokens.load(lane, sink.on, inputs);
      body(inputs, sink);
    }
  }

  CALIBRANT_INLINE static void finish(const block_type& tokens, const Body& body,
                                      const block_outputs<Body>& outputs,
                                      const block_counts<Body>& integers,
                                      segment_counts<Body>& counts) {
    unroll<Body::sum_count>([&](int i) { counts[i] += integers[i]; });
    if (integers.alarms != 0) {
      report(tokens.pass, tokens.part, tokens.first, tokens.length, body, outputs);
    }
    unroll<Pass::output_count>([&](int i) { tokens.store(tokens.pass.outputs[i], outputs[i]); });
  }

  CALIBRANT_INLINE static void clear(const block_type& tokens) {
    const block<real> zeros{};
    unroll<Pass::output_count>([&](int i) { tokens.store(tokens.pass.outputs[i], zeros); });
  }

  CALIBRANT_INLINE static auto totals_of(const lane_sums<Body>& sums,
                                         const segment_counts<Body>& counts) {
    constexpr int width = 8;
    array<double, Body::sum_count> totals{};
    unroll<Body::sum_count>([&](int i) { totals[i] = static_cast<double>(counts[i]); });
    for (int i = 0; i < Body::sum_count; ++i) {
      array<double, width> folded{};
      for (int start = 0; start < block_length; start += width) {
        for (int lane = 0; lane < width; ++lane) folded[lane] += sums[i][start + lane];
      }
      for (int lane = 0; lane < width; ++lane) totals[i] += folded[lane];
    }
    return totals;
  }

 private:
  /// By value, so that no address of the fast loop's state escapes.
  __attribute__((noinline, cold)) static void report(const Pass& pass, segment part, index_t first,
                                                     int length, Body body,
                                                     block_outputs<Body> outputs) {
    const Pass given = pass.is_transposed ? pass.transposed() : pass;
    for (int lane = 0; lane < length; ++lane) {
      const segment row = pass.is_transposed ? given.layout.whole_row(first + lane) : part;
      const index_t token = pass.is_transposed ? part.row : first + lane;
      given.report_flags(row, token, body);
      for (int i = 0; i < Pass::output_count; ++i) {
        if (is_bad_output<Body>(outputs[i][lane])) given.report_output(row, token);
      }
    }
  }
};

struct map_blocks {
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(const Pass& pass, segment part, Body body) {
    using loop = block_loop<Pass, Body, 1>;
    segment_counts<Body> counts{};
    lane_sums<Body> sums{};
    block_buffers<Pass> buffers;
    for (index_t first = part.begin; first < part.end; first += block_length) {
      typename loop::block_type tokens(pass, part, first, buffers);
      if (buffers.active_count == 0) {
        loop::clear(tokens);
        continue;
      }
      block_counts<Body> integers;
      block_outputs<Body> outputs;
      const auto make_sink = [&](lane_sink<Body> sink) { return map_sink<Body>{sink, outputs}; };
      if (loop::specialises && buffers.active_count == block_length) {
        loop::evaluate(tokens, body, all_lanes{}, sums, integers, make_sink);
      } else {
        loop::evaluate(tokens, body, buffers.active, sums, integers, make_sink);
      }
      loop::finish(tokens, body, outputs, integers, counts);
    }
    return loop::totals_of(sums, counts);
  }
};

}  // namespace calibrant::detail
