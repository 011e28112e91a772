// Solves carry[t] = gain[t] + decay[t] · carry[t + 1] over a block. Each carry is computed from
// the one four or eight tokens later, so that one vector computes four or eight at once.
#pragma once

#include <calibrant/detail/backend/cpu/token_block.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The coefficients of the recurrence at each token of a block.
struct block_steps {
  alignas(64) block<double> gains;
  /// All ones at a token that takes no carry.
  alignas(64) block<lane_mask> restarts;
  /// What a token scales its carry by, if the body `varies`.
  alignas(64) block<double> factors;
  /// The same for the carry that it adds to its output, if the body `scales_output`.
  alignas(64) block<double> shares;
  /// The carry that comes to each token.
  alignas(64) block<double> arriving;
};

/// Each solver returns the carry that leaves the block, and its share of the one that came in.
/// Neighbours are shuffled in registers: an unaligned load of what was just stored would stall.
class block_recurrence {
  using quad = double __attribute__((vector_size(4 * sizeof(double))));
  using octet = double __attribute__((vector_size(8 * sizeof(double))));

 public:
  CALIBRANT_INLINE block_recurrence(double decay, int vector_bytes)
      : has_octets_(vector_bytes == 8 * sizeof(double)),
        d1_(decay),
        d2_(d1_ * d1_),
        d3_(d2_ * d1_),
        d4_(d2_ * d2_),
        d8_(d4_ * d4_) {
    for (int t = 0; t < block_length; t += 8) across_ *= d8_;
  }

  /// Uses vectors as wide as those of the loops before and after it, so that the processor can
  /// forward each store to the load that follows.
  __attribute__((always_inline)) affine_map solve_unbroken(block_steps& steps,
                                                           double incoming) const {
    const double first = has_octets_ ? solve_octets(steps, incoming) : solve_quads(steps, incoming);
    // Else Clang 14 hands the first carry to the next loop in a register, and cannot vectorise it.
    asm("" : "+m"(steps.arriving));
    return {across_, steps.gains[0] + d1_ * first};
  }

  /// Overwrites the gains and the factors.
  template <bool Varies, bool Restarts, class Lanes>
  __attribute__((always_inline)) affine_map solve(block_steps& steps, const Lanes& active,
                                                  double incoming) const {
    for (int t = 0; t < block_length; ++t) {
      const double own = Varies ? steps.factors[t] * d1_ : d1_;
      steps.factors[t] =
          math::select(active[t] != 0, kept_if(Restarts ? ~steps.restarts[t] : -1, own), 1.0);
      steps.gains[t] = kept_if(active[t], steps.gains[t]);
    }
    // The maps over one token and over two, from each of the next four tokens.
    quad gain{}, gain2{}, decay{1, 1, 1, 1}, decay2 = decay, across = decay;
    quad carry{incoming, incoming, incoming, incoming};
#pragma GCC unroll 2
    for (int t = block_length - 4; t >= 0; t -= 4) {
      quad g, d;
      std::memcpy(&g, &steps.gains[t], sizeof g);
      std::memcpy(&d, &steps.factors[t], sizeof d);
      const quad g2 = g + d * __builtin_shufflevector(g, gain, 1, 2, 3, 4);
      const quad d2 = d * __builtin_shufflevector(d, decay, 1, 2, 3, 4);
      const quad g4 = g2 + d2 * __builtin_shufflevector(g2, gain2, 2, 3, 4, 5);
      const quad d4 = d2 * __builtin_shufflevector(d2, decay2, 2, 3, 4, 5);
      const quad leaving = g4 + d4 * carry;
      const quad arriving = __builtin_shufflevector(leaving, carry, 1, 2, 3, 4);
      std::memcpy(&steps.arriving[t], &arriving, sizeof arriving);
      across *= d4;
      gain = g, decay = d, gain2 = g2, decay2 = d2, carry = leaving;
    }
    if (!math::is_finite(carry[0] + carry[1] + carry[2] + carry[3]))
      return solve_in_turn(steps, incoming);
    return {across[0], carry[0]};
  }

 private:
  /// Sets the other lanes to 0 with a mask, since Valgrind 3.19 cannot run the usual `vmovq`.
  template <class Vector>
  __attribute__((always_inline)) static void put_first(double value, Vector& lanes) {
    using words = decltype(lanes == value);
    words first{};
    first[0] = -1;
    lanes = (Vector)((words)(value - Vector{}) & first);
  }

  /// These two return the carry that comes to the first token.
  __attribute__((always_inline)) double solve_quads(block_steps& steps, double incoming) const {
    // The incoming carry is the gain of a 65th token. Even and odd quads make two chains.
    quad later;
    put_first(incoming, later);
    quad later_window{}, arriving{}, arriving_later{};
#pragma GCC unroll 16
    for (int t = block_length - 4; t >= 0; t -= 4) {
      quad own;
      std::memcpy(&own, &steps.gains[t], sizeof own);
      const quad second = __builtin_shufflevector(own, later, 2, 3, 4, 5);
      const quad first = __builtin_shufflevector(own, second, 1, 4, 3, 6);
      const quad third = __builtin_shufflevector(second, later, 1, 4, 3, 6);
      const quad window = first + d1_ * second + d2_ * third + d3_ * later;
      const quad found = (window + d4_ * later_window) + d8_ * arriving_later;
      std::memcpy(&steps.arriving[t], &found, sizeof found);
      later = own, later_window = window, arriving_later = arriving, arriving = found;
    }
    return arriving[0];
  }

  __attribute__((always_inline)) double solve_octets(block_steps& steps, double incoming) const {
    // What the next one, two, four and eight tokens pass to each token.
    octet later;
    put_first(incoming, later);
    octet later1{}, later2{}, later4{}, arriving{};
#pragma GCC unroll 8
    for (int t = block_length - 8; t >= 0; t -= 8) {
      octet own;
      std::memcpy(&own, &steps.gains[t], sizeof own);
      const octet one = __builtin_shufflevector(own, later, 1, 2, 3, 4, 5, 6, 7, 8);
      const octet two = one + d1_ * __builtin_shufflevector(one, later1, 1, 2, 3, 4, 5, 6, 7, 8);
      const octet four = two + d2_ * __builtin_shufflevector(two, later2, 2, 3, 4, 5, 6, 7, 8, 9);
      const octet eight =
          four + d4_ * __builtin_shufflevector(four, later4, 4, 5, 6, 7, 8, 9, 10, 11);
      arriving = eight + d8_ * arriving;
      std::memcpy(&steps.arriving[t], &arriving, sizeof arriving);
      later = own, later1 = one, later2 = two, later4 = four;
    }
    return arriving[0];
  }

  /// A map over four tokens can overflow where no carry does, and 0 × inf would cross a restart.
  __attribute__((noinline, cold)) static affine_map solve_in_turn(block_steps& steps,
                                                                  double incoming) {
    affine_map map{1, incoming};
    for (int t = block_length - 1; t >= 0; --t) {
      steps.arriving[t] = map.gain;
      const double factor = steps.factors[t];
      if (factor == 0) map = {0, 0};
      map = {factor * map.decay, steps.gains[t] + factor * map.gain};
    }
    return map;
  }

  bool has_octets_;
  double d1_, d2_, d3_, d4_, d8_;
  double across_ = 1;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
