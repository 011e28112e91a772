// Runs scalar token bodies at vector speed. Every loop over lanes has a fixed length and no
// branch, which is what GCC and Clang need to vectorise it at -O2.
#pragma once

#include <calibrant/detail/backend/cpu/lane_sinks.hpp>
#include <calibrant/detail/backend/cpu/whole_blocks.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Marks a loop whose first argument is the bytes of a vector. That is a constant once the loop is
/// inlined, and a template argument would treble the compiler's work before then.
struct knows_its_vectors {};

/// Processors with only SSE2 are too rare to be worth the time that a second loop takes to compile.
CALIBRANT_INLINE bool takes_whole_blocks([[maybe_unused]] int vector_bytes) {
#if defined(__x86_64__)
  return vector_bytes > 16;
#else
  return true;
#endif
}

/// The results of one block.
template <class Body>
struct block_work {
  block_counts<Body>& integers;
  block_terms<Body>& terms;
  block_outputs<Body>& outputs;

  template <class Lanes>
  [[nodiscard]] CALIBRANT_INLINE map_sink<Body, Lanes> sink(index_t first, const Lanes& active,
                                                            int lane) const {
    return {{terms, integers, first, lane, active[lane]}, outputs};
  }
};

template <class Block, class Body, class Sink>
CALIBRANT_INLINE void evaluate_lane(const Block& tokens, const Body& body, Sink& sink) {
  array<typename Body::real, Body::reads::size> inputs;
  tokens.load(sink.lane, sink.on, inputs);
  body(inputs, sink);
}

/// Finds and reports the bad tokens of a flagged block. The arguments are copies, so that the fast
/// loop's state can stay in registers.
template <class Pass, class Body>
__attribute__((noinline, cold)) void report_block(const Pass& pass, segment part, index_t first,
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

/// A loop over a segment's blocks. Direction is as in `prefetch_after`.
template <class Pass, class Body, int Direction>
struct block_loop {
  int vector_bytes;
  const Pass& pass;
  const Body& body;
  whole_blocks<Pass, Direction>& whole;
  block_buffers<Pass>& buffers;
  segment_sums<Body>& sums;

  /// Gives each block to `action.evaluate(tokens, active, is_full, work)`, and calls
  /// `action.undo(first)` before it gives one again. Most blocks are whole and all finite, and a
  /// loop that assumes so is shorter. Floats alone get one: for doubles it would only slow the
  /// build.
  template <class Action>
  CALIBRANT_INLINE void run(const segment& part, Action& action) const {
    constexpr index_t step = Direction < 0 ? -block_length : block_length;
    const index_t blocks = divide_up(part.end - part.begin, block_length);
    const index_t last = part.begin + (blocks - 1) * block_length;
    const index_t end = (Direction < 0 ? part.begin : last) + step;
    for (index_t first = Direction < 0 ? last : part.begin; first != end; first += step) {
      if constexpr (std::is_same_v<typename Pass::real, float>) {
        while (takes_whole_blocks(vector_bytes) && whole.move_to(first) && take_whole(action))
          first += step;
        if (first == end) break;
      }
      take_any({pass, part, first, buffers}, action);
    }
  }

 private:
  template <class Action>
  CALIBRANT_INLINE bool take_whole(Action& action) const {
    alignas(64) block_terms<Body> terms;
    alignas(64) block_outputs<Body> outputs;
    block_counts<Body> integers;
    action.evaluate(whole, all_lanes{}, true, block_work<Body>{integers, terms, outputs});
    if (integers.flags != 0) {
      action.undo(whole.first);
      whole.disable();  // where one value is missing, more are likely to be
      return false;
    }
    sums.add(integers, terms);
    unroll<Pass::output_count>([&](int i) { whole.store(i, outputs[i]); });
    return true;
  }

  template <class Action>
  CALIBRANT_INLINE void take_any(const token_block<Pass, Direction>& tokens, Action& action) const {
    if (buffers.active_count == 0) {
      const block<typename Pass::real> zeros{};
      unroll<Pass::output_count>([&](int i) { tokens.store(pass.outputs[i], zeros); });
      return;
    }
    alignas(64) block_terms<Body> terms;
    alignas(64) block_outputs<Body> outputs;
    block_counts<Body> integers;
    action.evaluate(tokens, buffers.active, buffers.active_count == block_length,
                    block_work<Body>{integers, terms, outputs});
    if (integers.flags != 0)
      report_block(pass, tokens.part, tokens.first, tokens.length, body, outputs);
    sums.add(integers, terms);
    unroll<Pass::output_count>([&](int i) { tokens.store(pass.outputs[i], outputs[i]); });
  }
};

template <class Body>
struct map_block {
  const Body& body;

  template <class Block, class Lanes>
  CALIBRANT_INLINE void evaluate(const Block& tokens, const Lanes& active, bool /*is_full*/,
                                 block_work<Body> work) const {
    for (int lane = 0; lane < block_length; ++lane) {
      auto sink = work.sink(tokens.first, active, lane);
      evaluate_lane(tokens, body, sink);
    }
  }
  CALIBRANT_INLINE static void undo(index_t /*first*/) {}
};

struct map_blocks : knows_its_vectors {
  template <class Pass, class Body>
  CALIBRANT_INLINE static auto run(int vector_bytes, const Pass& pass, segment part, Body body) {
    segment_sums<Body> sums;
    block_buffers<Pass> buffers;
    map_block<Body> action{body};
    whole_blocks<Pass, 1> whole(pass, part, buffers);
    block_loop<Pass, Body, 1>{vector_bytes, pass, body, whole, buffers, sums}.run(part, action);
    return sums.totals();
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
