// The fast path for the usual block, which is whole, unmasked and contiguous in every column. An
// input may also repeat one value along its row, as a rollout's advantage does.
// It assumes that no value is missing, and checks that by one reduction before it writes. If the
// check fails, the general loop takes the block again. Both give the same bits.
#pragma once

#include <calibrant/detail/backend/cpu/token_count.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Moves over a segment, one block at a time. Direction is as in `prefetch_after`.
template <class Pass, int Direction>
class whole_blocks {
  using real = typename Pass::real;
  /// Masks come in long runs, so several blocks are tested at once.
  static constexpr int window = 8 * block_length;

  struct is_masked {
    CALIBRANT_INLINE static bool concerns(typename Pass::mask_type flag) { return flag == 0; }
  };

 public:
  index_t first = 0;

  CALIBRANT_INLINE whole_blocks(const Pass& pass, const segment& part, block_buffers<Pass>& buffers)
      : pass_(pass), begin_(part.begin), end_(part.end) {
    bool side_by_side = true;
    const auto start_of = [&](const auto& stream) {
      side_by_side &= stream.data == nullptr || stream.stride == 1;
      return stream.data == nullptr || begin_ == end_ ? nullptr : &stream.at(part, 0);
    };
    mask_ = start_of(pass.mask);
    unroll<Pass::input_count>([&](int i) {
      const bool is_repeated = Direction != 0 && pass.inputs[i].stride == 0 && begin_ < end_;
      advances_[i] = is_repeated ? 0 : -1;
      inputs_[i] = is_repeated ? buffers.repeats[i].items : start_of(pass.inputs[i]);
      if (!is_repeated) return;
      const real value = pass.inputs[i].at(part, 0);
      for (int lane = 0; lane < block_length; ++lane) buffers.repeats[i][lane] = value;
    });
    unroll<Pass::output_count>([&](int i) { outputs_[i] = start_of(pass.outputs[i]); });
    if (!side_by_side) disable();
  }

  /// Moves to the block that starts at `token`, and returns whether it is whole and unmasked.
  CALIBRANT_INLINE bool move_to(index_t token) {
    if (token < begin_ || token + block_length > end_) return false;
    first = token;
    if (mask_ != nullptr && !is_unmasked()) return false;
    // Left to itself, GCC drops a call that only prefetches.
    unroll<Pass::input_count>([&](int i) __attribute__((always_inline)) {
      prefetch_after<Direction>(input(i), pass_.inputs[i].row_stride);
    });
    return true;
  }

  CALIBRANT_INLINE void move_to_row_before() {
    const auto back = [](auto*& start, const auto& stream) {
      if (start != nullptr) start -= stream.row_stride;
    };
    back(mask_, pass_.mask);
    unroll<Pass::input_count>([&](int i) { back(inputs_[i], pass_.inputs[i]); });
    unroll<Pass::output_count>([&](int i) { back(outputs_[i], pass_.outputs[i]); });
    tested_ = -1;
  }

  /// Makes `move_to` refuse every later block, so that the general loop takes the rest.
  CALIBRANT_INLINE void disable() { end_ = begin_; }

  CALIBRANT_INLINE void load(int lane, lane_mask /*on*/,
                             array<real, Pass::input_count>& values) const {
    unroll<Pass::input_count>([&](int i) { values[i] = input(i)[lane]; });
  }

  CALIBRANT_INLINE void store(int i, const block<real>& values) const {
    if (outputs_[i] == nullptr) return;
    prefetch_after<Direction>(outputs_[i] + first, pass_.outputs[i].row_stride);
    copy_block(values.items, outputs_[i] + first);
  }

 private:
  [[nodiscard]] CALIBRANT_INLINE const real* input(int i) const {
    return inputs_[i] + (first & advances_[i]);
  }

  CALIBRANT_INLINE bool is_unmasked() {
    prefetch_after<Direction, 2 * window / block_length>(mask_ + first, pass_.mask.row_stride);
    const index_t start = begin_ + ((first - begin_) & -index_t{window});
    if (start != tested_) {
      tested_ = start;
      window_is_unmasked_ =
          start + window <= end_ && !concerns_any<is_masked, window>(mask_ + start);
    }
    return window_is_unmasked_ || !concerns_any<is_masked, block_length>(mask_ + first);
  }

  const Pass& pass_;
  index_t begin_;
  index_t end_;
  const typename Pass::mask_type* mask_;
  array<const real*, Pass::input_count> inputs_{};
  /// All ones, or 0 for an input that repeats.
  array<index_t, Pass::input_count> advances_{};
  array<real*, Pass::output_count> outputs_{};
  index_t tested_ = -1;
  bool window_is_unmasked_ = false;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
