// Collects the terms, counts and outputs of each vector lane, and sums them over a segment.
#pragma once

#include <calibrant/detail/backend/cpu/token_block.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A block's counts and error flags, as integers that compilers keep in registers.
template <class Body>
struct block_counts {
  static_assert(block_length < 128);

  /// A byte for each count, so that one sum across a vector serves four.
  array<int, (Body::sum_count + 3) / 4> packed{};
  int flags = 0;
  /// Which sums have terms. The compiler knows, and drops the work on the others.
  array<bool, Body::sum_count> has_terms{};

  CALIBRANT_INLINE void add(int i, lane_mask yes) { packed[i / 4] += yes & (1 << (i % 4 * 8)); }
  CALIBRANT_INLINE int operator[](int i) const { return (packed[i / 4] >> (i % 4 * 8)) & 0xff; }
};

// Terms and outputs wait in locals: the compiler then knows that writing them changes no input,
// and a block that was flagged can be run again.
template <class Body>
using block_terms = array<block<typename Body::term_type>, Body::sum_count>;
template <class Body>
using block_outputs = array<block<typename Body::real>, Body::output_count>;

/// A running sum for each of a few lanes, so that adding needs no order between them.
template <class Body>
class segment_sums {
  using sum = typename Body::sum_type;
  static constexpr int width = block_length / 4;

 public:
  CALIBRANT_INLINE void add(const block_counts<Body>& integers, const block_terms<Body>& terms) {
    unroll<Body::sum_count>([&](int i) {
      counts_[i] += integers[i];
      if (!integers.has_terms[i]) return;
      const auto& own = terms[i];
      for (int lane = 0; lane < width; ++lane) {
        lanes_[i][lane] += (sum{own[lane]} + own[lane + width]) +
                           (sum{own[lane + 2 * width]} + own[lane + 3 * width]);
      }
    });
  }

  [[nodiscard]] CALIBRANT_INLINE array<double, Body::sum_count> totals() const {
    array<double, Body::sum_count> found{};
    for (int i = 0; i < Body::sum_count; ++i) {
      const auto& own = lanes_[i];
      found[i] = static_cast<double>(counts_[i]);
      for (int lane = 0; lane < width; lane += 4)
        found[i] += (double{own[lane]} + own[lane + 1]) + (double{own[lane + 2]} + own[lane + 3]);
    }
    return found;
  }

 private:
  alignas(64) array<array<sum, width>, Body::sum_count> lanes_{};
  array<index_t, Body::sum_count> counts_{};
};

/// A vector comparison gives all ones, but Clang 14 cannot vectorise an OR of such values.
#ifdef __clang__
inline constexpr int lane_flag = 1;
#else
inline constexpr int lane_flag = -1;
#endif

/// The sink of one lane, without its outputs. Lanes is the type of its block's mask.
template <class Body, class Lanes>
struct lane_sink {
  block_terms<Body>& terms;
  block_counts<Body>& integers;
  index_t first;
  int lane;
  lane_mask on;

  [[nodiscard]] CALIBRANT_INLINE bool is_token(index_t token) const {
    return lane == static_cast<int>(math::clamp<index_t>(token - first, -1, block_length));
  }

  /// A masked lane may be flagged wrongly, so the report checks the mask again.
  CALIBRANT_INLINE void flag_input(int /*i*/, bool bad) { integers.flags |= lane_flag * int{bad}; }
  CALIBRANT_INLINE void flag_rule(int i, bool broken) { flag_input(i, broken); }
  CALIBRANT_INLINE void count(int i, bool yes) { integers.add(i, on & -int{yes}); }

  CALIBRANT_INLINE void add(int i, typename Body::term_type value) {
    terms[i][lane] = kept_if(on, value);
    integers.has_terms[i] = true;
  }

  /// x − x is 0 only if x is finite. Like the general loop's test for NaN, this use of x stops the
  /// compiler from fusing a product into a later sum, so both loops give the same bits.
  CALIBRANT_INLINE void assume_finite(float value) requires std::is_same_v<Lanes, all_lanes> {
    integers.flags |= bit_cast<int>(value - value);  // NOLINT(misc-redundant-expression)
  }
};

template <class Body, class Lanes>
struct map_sink : lane_sink<Body, Lanes> {
  block_outputs<Body>& outputs;

  CALIBRANT_INLINE void write(int i, typename Body::real value) {
    const auto kept = outputs[i][this->lane] = kept_if(this->on, value);
    if constexpr (assumes_finite<map_sink>) {
      this->assume_finite(kept);
    } else {
      this->flag_input(i, is_bad_output<Body>(kept));
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
