// A sample in a back end's memory, as a batch with every column.
#pragma once

#include <algorithm>
#include <cstdint>

#include <calibrant/pipeline.hpp>

#include "harness.hpp"
#include "sample.hpp"

namespace conformance {

enum class arrangement { padded, column_major, packed };

/// Lays out one axis of tokens.
class token_axis {
 public:
  token_axis(const rollouts& rows, rollout::list rollout::*mask, arrangement how)
      : how_(how), step_(how == arrangement::column_major ? rows.size() : 1) {
    for (const rollout& row : rows) {
      const auto length = static_cast<index_t>((row.*mask).size());
      offsets_.push_back(offsets_.back() + length);
      width_ = std::max(width_, length);
    }
  }

  /// Absent unless the rows are packed.
  template <class T>
  array_of<T> offsets(test_rig& rig) const {
    return how_ == arrangement::packed ? rig.put<T>(offsets_) : array_of<T>(detail::absent{});
  }

  template <class T>
  array_of<T> put(test_rig& rig, const rollouts& rows, rollout::list rollout::*column,
                  double padding = nan) const {
    numbers flat(size(), padding);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const double* const own = (rows[i].*column).data();
      double* const first = flat.data() + start(i);
      for (std::size_t t = 0, end = (rows[i].*column).size(); t < end; ++t)
        first[t * step_] = own[t];
    }
    return shaped(rig.put<T>(flat).data());
  }

  template <class T>
  array_of<T> blank(test_rig& rig) const {
    return shaped(rig.blank<T>({size()}).data());
  }

  /// Each row's own tokens. The padding must be 0.
  template <class T>
  table get(test_rig& rig, const array_of<T>& array) const {
    numbers flat = rig.get(array);
    table rows(offsets_.size() - 1);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows[i].resize(static_cast<std::size_t>(offsets_[i + 1] - offsets_[i]));
      for (std::size_t t = 0; t < rows[i].size(); ++t)
        std::swap(rows[i][t], flat[start(i) + t * step_]);
    }
    expect_equal(flat, numbers(flat.size()));
    return rows;
  }

 private:
  [[nodiscard]] index_t rows() const { return static_cast<index_t>(offsets_.size()) - 1; }

  [[nodiscard]] std::size_t size() const {
    return static_cast<std::size_t>(how_ == arrangement::packed ? offsets_.back()
                                                                : rows() * width_);
  }

  [[nodiscard]] std::size_t start(std::size_t row) const {
    if (how_ == arrangement::packed) return static_cast<std::size_t>(offsets_[row]);
    return how_ == arrangement::padded ? row * static_cast<std::size_t>(width_) : row;
  }

  template <class T>
  array_of<T> shaped(T* data) const {
    if (how_ == arrangement::packed) return {data, {size()}};
    if (how_ == arrangement::padded) return {data, {rows(), width_}};
    return {data, {rows(), width_}, {1, rows()}};
  }

  arrangement how_;
  /// From a token to the next in its row.
  std::size_t step_;
  std::vector<index_t> offsets_{0};
  index_t width_ = 0;
};

template <class Real>
class arranged {
 public:
  token_axis tokens;
  token_axis references;
  token_axis turns;

  arranged(test_rig& rig, const rollouts& rows, arrangement how)
      : tokens(rows, &rollout::mask, how),
        references(rows, &rollout::reference_mask, how),
        turns(rows, &rollout::turn_mask, how),
        rig_(rig),
        rows_(rows),
        groups_(rig.on, by_rollout<std::int64_t>(&rollout::group)) {}

  template <class T = Real>
  array_of<T> by_rollout(double rollout::*column) {
    numbers values;
    for (const rollout& row : rows_) values.push_back(row.*column);
    return rig_.put<T>(values);
  }

  array_of<Real> by_token(rollout::list rollout::*column) {
    return tokens.put<Real>(rig_, rows_, column);
  }

  array_of<Real> by_turn(rollout::list rollout::*column) {
    return turns.put<Real>(rig_, rows_, column);
  }

  array_of<Real> by_feature(rollout::list rollout::*column) {
    numbers values;
    for (const rollout& row : rows_)
      values.insert(values.end(), (row.*column).begin(), (row.*column).end());
    return rig_.put<Real>(values, {rows_.size(), 3});
  }

  auto mask() { return tokens.put<std::uint8_t>(rig_, rows_, &rollout::mask, 0); }
  auto offsets() { return tokens.offsets<std::int32_t>(rig_); }

  /// A pipeline refuses a reward or a label that it does not read, so the batch then lacks that.
  template <class Pipeline, const auto& Column>
  static array_of<Real> if_read(const array_of<Real>& given) {
    const bool read = detail::contains<detail::name_of<Column>,
                                       decltype(detail::touched_by(
                                           typename detail::sequence_for<Pipeline>::reads{}))>;
    return read ? given : array_of<Real>(detail::absent{});
  }

  /// Every arrangement has the same type, so that a pipeline is compiled once for all of them.
  template <class Pipeline, class... More>
  auto whole_batch(More... more) {
    return batch(
        groups_, more..., column::mask = mask(), column::offsets = offsets(),
        column::turn_offsets = turns.offsets<std::int32_t>(rig_),
        column::reference_offsets = references.offsets<std::uint64_t>(rig_),
        column::reward = if_read<Pipeline, column::reward>(by_rollout(&rollout::reward)),
        column::teacher_pass_rate = by_rollout(&rollout::pass_rate),
        column::format_ok = by_rollout<std::uint8_t>(&rollout::format_ok),
        column::bootstrap_value = by_rollout(&rollout::bootstrap),
        column::lower = by_rollout(&rollout::lower), column::upper = by_rollout(&rollout::upper),
        column::prediction = by_rollout(&rollout::prediction),
        column::label = if_read<Pipeline, column::label>(by_rollout(&rollout::label)),
        column::weight = by_rollout(&rollout::weight), column::state = by_feature(&rollout::state),
        column::turn_mask = turns.put<std::uint8_t>(rig_, rows_, &rollout::turn_mask, 0),
        column::logprobs = by_token(&rollout::logprobs),
        column::teacher_logprobs = by_token(&rollout::teacher_logprobs),
        column::teacher_entropy = by_token(&rollout::teacher_entropy),
        column::token_rewards =
            if_read<Pipeline, column::token_rewards>(by_token(&rollout::token_rewards)),
        column::values = by_token(&rollout::values),
        column::reference_mask =
            references.put<std::int64_t>(rig_, rows_, &rollout::reference_mask, 0),
        column::reference_logprobs =
            references.put<Real>(rig_, rows_, &rollout::reference_logprobs),
        column::baseline_logprobs = references.put<Real>(rig_, rows_, &rollout::baseline_logprobs));
  }

 private:
  test_rig& rig_;
  const rollouts& rows_;
  group_index<backend_type> groups_;
};

inline numbers flattened(const table& rows) {
  numbers flat;
  for (const numbers& row : rows) flat.insert(flat.end(), row.begin(), row.end());
  return flat;
}

}  // namespace conformance
