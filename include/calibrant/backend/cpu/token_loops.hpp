// Runs scalar token bodies at vector speed. Every loop over lanes has a fixed length and no
// branch, which is what GCC and Clang need to vectorise it at -O2.
#pragma once

#include <calibrant/backend/cpu/token_block.hpp>

namespace calibrant::detail {

/// A running sum for each lane, so that adding needs no order between lanes.
template <class Body>
using lane_sums = array<block<typename Body::sum_type>, Body::sum_count>;

/// What a block's lanes add up as integers, which compilers keep in registers.
template <class Body>
struct block_counts {
  array<int, Body::sum_count> counts{};
  lane_mask flagged = 0;
};

/// The sink of one lane, without its outputs.
template <class Body>
struct lane_sink {
  lane_sums<Body>& sums;
  block_counts<Body>& integers;
  int lane;
  lane_mask on;

  CALIBRANT_INLINE void flag_input(int /*i*/, bool bad) { integers.flagged |= on & -int{bad}; }
  CALIBRANT_INLINE void flag_rule(int i, bool broken) { flag_input(i, broken); }
  CALIBRANT_INLINE void count(int i, bool yes) { integers.counts[i] -= on & -int{yes}; }

  template <class T>
  CALIBRANT_INLINE void add(int i, T value) {
    sums[i][lane] += static_cast<typename Body::sum_type>(kept_if(on, value));
  }
};

/// Local, so that the compiler knows that writing them changes no input.
template <class Body>
using block_outputs = array<block<typename Body::real>, Body::output_count>;

template <class Body>
struct walk_sink : lane_sink<Body> {
  block_outputs<Body>& outputs;

  CALIBRANT_INLINE void write(int i, typename Body::real value) {
    outputs[i][this->lane] = kept_if(this->on, value);
    this->flag_input(i, is_bad_output<Body>(value));
  }
};

template <class Body>
struct scan_terms {
  block<double> decay;
  block<double> gain;
  array<block<double>, Body::output_count> offsets;
};

template <class Body>
struct scan_sink : lane_sink<Body> {
  scan_terms<Body>& terms;

  CALIBRANT_INLINE void write(int i, double offset) { terms.offsets[i][this->lane] = offset; }
  CALIBRANT_INLINE void pass_left(double decay, double gain) {
    constexpr std::int64_t one = 0x3ff0000000000000;
    terms.decay[this->lane] =
        bit_cast<double>(kept_if(this->on, bit_cast<std::int64_t>(decay) ^ one) ^ one);
    terms.gain[this->lane] = kept_if(this->on, gain);
  }
};

/// The state of one loop over a segment.
template <class Pass, class Body, int Direction>
struct block_loop {
  using real = typename Pass::real;
  using block_type = token_block<Pass, Direction>;

  /// Runs every phase over a block. `make_sink` adds the outputs to the last phase's sink.
  template <int Phase = 0, class MakeSink>
  CALIBRANT_INLINE static void evaluate(const block_type& tokens, const Body& body,
                                        const block<lane_mask>& active, block<real>& carried,
                                        lane_sums<Body>& sums, block_counts<Body>& integers,
                                        const MakeSink& make_sink) {
    for (int lane = 0; lane < block_length; ++lane) {
      lane_sink<Body> sink{sums, integers, lane, active[lane]};
      array<real, Pass::input_count> inputs;
      tokens.load(lane, sink.on, inputs);
      const real before = Phase > 0 ? carried[lane] : 0;
      if constexpr (Phase < Body::early_phases) {
        carried[lane] = body.template advance<Phase>(inputs, before, sink);
      } else {
        auto last = make_sink(sink);
        body(inputs, before, last);
      }
    }
    if constexpr (Phase < Body::early_phases) {
      evaluate<Phase + 1>(tokens, body, active, carried, sums, integers, make_sink);
    }
  }

  CALIBRANT_INLINE static void finish(const block_type& tokens, const Body& body,
                                      const block_outputs<Body>& outputs,
                                      const block_counts<Body>& integers,
                                      array<double, Body::sum_count>& totals) {
    unroll<Body::sum_count>([&](int i) { totals[i] += integers.counts[i]; });
    if (integers.flagged != 0) {
      report(tokens.pass, tokens.part, tokens.first, tokens.length, body, outputs);
    }
    unroll<Pass::output_count>([&](int i) { tokens.store(tokens.pass.outputs[i], outputs[i]); });
  }

  CALIBRANT_INLINE static void add_lanes(const lane_sums<Body>& sums,
                                         array<double, Body::sum_count>& totals) {
    constexpr int width = 8;
    for (int i = 0; i < Body::sum_count; ++i) {
      array<double, width> folded{};
      for (int start = 0; start < block_length; start += width) {
        for (int lane = 0; lane < width; ++lane) folded[lane] += sums[i][start + lane];
      }
      for (int lane = 0; lane < width; ++lane) totals[i] += folded[lane];
    }
  }

 private:
  /// By value, so that no address of the fast loop's state escapes.
  __attribute__((noinline, cold)) static void report(const Pass& pass, segment part, index_t first,
                                                     int length, Body body,
                                                     block_outputs<Body> outputs) {
    for (int lane = 0; lane < length; ++lane) {
      pass.report_flags(part, first + lane, body);
      for (int i = 0; i < Pass::output_count; ++i) {
        if (is_bad_output<Body>(outputs[i][lane])) pass.report_output(part, first + lane);
      }
    }
  }
};

struct walk_blocks {
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(const Pass& pass, segment part, Body body) {
    using loop = block_loop<Pass, Body, 1>;
    array<double, Body::sum_count> totals{};
    lane_sums<Body> sums{};
    block_copies<Pass> copies;
    for (index_t first = part.begin; first < part.end; first += block_length) {
      block<lane_mask> active;
      block<typename Pass::real> carried;
      block_counts<Body> integers;
      block_outputs<Body> outputs;
      typename loop::block_type tokens(pass, part, first, copies, active);
      loop::evaluate(tokens, body, active, carried, sums, integers, [&](lane_sink<Body> sink) {
        return walk_sink<Body>{sink, outputs};
      });
      loop::finish(tokens, body, outputs, integers, totals);
    }
    loop::add_lanes(sums, totals);
    return totals;
  }
};

/// Fills `from_right` with the carry that reaches each lane, and returns the one that leaves.
/// Two tokens a step halve the chain of dependent multiply-adds.
CALIBRANT_INLINE double carry_through(const block<double>& decay, const block<double>& gain,
                                      double carry, block<double>& from_right) {
#pragma GCC unroll 4
  for (int right = block_length - 1; right > 0; right -= 2) {
    const int left = right - 1;
    from_right[right] = carry;
    from_right[left] = decay[right] * carry + gain[right];
    carry = decay[left] * decay[right] * carry + (decay[left] * gain[right] + gain[left]);
  }
  return carry;
}

struct scan_blocks {
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(const Pass& pass, segment part, Body body, double carry) {
    using real = typename Pass::real;
    using loop = block_loop<Pass, Body, -1>;
    array<double, Body::sum_count> totals{};
    lane_sums<Body> sums{};
    block_copies<Pass> copies;
    for (index_t number = divide_up(part.end, block_length) - 1; number >= 0; --number) {
      block<lane_mask> active;
      block<real> carried;
      block_counts<Body> integers;
      block_outputs<Body> outputs;
      scan_terms<Body> terms;
      typename loop::block_type tokens(pass, part, number * block_length, copies, active);
      loop::evaluate(tokens, body, active, carried, sums, integers, [&](lane_sink<Body> sink) {
        return scan_sink<Body>{sink, terms};
      });

      block<double> from_right;
      carry = carry_through(terms.decay, terms.gain, carry, from_right);

      for (int lane = 0; lane < block_length; ++lane) {
        walk_sink<Body> sink{{sums, integers, lane, active[lane]}, outputs};
        unroll<Pass::output_count>([&](int i) {
          sink.write(i, static_cast<real>(terms.offsets[i][lane] + from_right[lane]));
        });
      }
      loop::finish(tokens, body, outputs, integers, totals);
    }
    loop::add_lanes(sums, totals);
    return totals;
  }
};

}  // namespace calibrant::detail
