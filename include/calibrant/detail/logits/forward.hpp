// The kernels that turn logits into softmax states, and states into log-probs and entropies.
#pragma once

#include <calibrant/detail/base/fault.hpp>
#include <calibrant/detail/logits/rows.hpp>

namespace calibrant::detail {

inline constexpr check_text token_check{
    .argument = "tokens",
    .expectation = "an id from 0 to the vocabulary's size less 1",
    .row_unit = "row"};

template <class Mask>
CALIBRANT_HOST_DEVICE bool is_masked(const by_row<const Mask>& mask, index_t row) {
  return mask.data != nullptr && mask[row] == 0;
}

template <class T, class Mask>
struct summarize_slice {
  logit_rows<const T> logits;
  by_row<const Mask> mask;
  softmax_scale scale;
  softmax_state* by_slice;
  check valid;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / logits.slices();
    const index_t which = task % logits.slices();
    if (is_masked(mask, row)) return;
    const logit_slice<const T> slice = logits.slice(row, which);
    const softmax_state state = summarize_logits(team, slice, scale);
    team.once([&] {
      by_slice[task] = state;
      for (index_t i = 0; math::is_missing(state.sum) && i < slice.length; ++i) {
        const auto logit = static_cast<float>(slice[i]);
        if (logit < math::infinity<float>()) continue;
        valid.report(row, which * logits.slice_length + i, cause_of(logit));
        break;
      }
    });
  }
};

/// Where the given logits lie in the vocabulary.
struct vocabulary_part {
  index_t first;
  index_t total;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool knows(index_t token) const {
    return token >= 0 && token < total;
  }
};

template <class T, class Token, class Mask>
struct merge_slices {
  logit_rows<const T> logits;
  by_row<const Token> tokens;
  by_row<const Mask> mask;
  vocabulary_part part;
  double temperature;
  const softmax_state* by_slice;
  by_row<softmax_state> states;
  check known_token;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    const bool masked = is_masked(mask, row);
    const index_t first = row * logits.slices();
    softmax_state state = team.template merge_range<softmax_state>(
        first, masked ? first : first + logits.slices(), [&](index_t i) { return by_slice[i]; });
    state.masked = masked;
    team.once([&] {
      if (!masked) add_token(row, state);
      states[row] = state;
    });
  }

  CALIBRANT_HOST_DEVICE void add_token(index_t row, softmax_state& state) const {
    state.entries = logits.length;
    const auto token = static_cast<index_t>(tokens[row]);
    if (!part.knows(token)) {
      known_token.report(row, 0, cause::out_of_range);
    } else if (token >= part.first && token - part.first < logits.length) {
      state.chosen = static_cast<float>(logits.row(row)[token - part.first]) / temperature;
    }
  }
};

/// The checks that a state covers its whole row.
struct completeness {
  index_t vocabulary;
  check covered;
  check possible;

  template <class Call>
  completeness(Call& work, index_t total)
      : vocabulary(total),
        covered(work.add_check({.argument = "states",
                                .expectation = "does not cover the vocabulary exactly once; merge "
                                               "every shard, made with the same tokens and mask",
                                .row_unit = "row"})),
        possible(work.add_check({.argument = "logits",
                                 .expectation = "is all -inf, so no token is possible",
                                 .row_unit = "row"})) {}

  CALIBRANT_HOST_DEVICE void operator()(index_t row, const softmax_state& state) const {
    if (state.entries != (state.masked ? 0 : vocabulary)) covered.report(row);
    if (state.masked) return;
    if (math::is_missing(state.chosen)) covered.report(row);
    if (!(state.sum > 0)) possible.report(row);
  }
};

template <class Real>
struct finish_state {
  by_row<const softmax_state> states;
  by_row<Real> logprobs;
  by_row<Real> entropy;
  completeness check_complete;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const softmax_state state = states[row];
    check_complete(row, state);
    if (logprobs.data != nullptr) logprobs[row] = static_cast<Real>(state.logprob());
    if (entropy.data != nullptr) entropy[row] = static_cast<Real>(state.entropy());
  }
};

struct copy_states {
  by_row<softmax_state> target;
  const softmax_state* states;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const { target[row] = states[row]; }
};

struct merge_states {
  by_row<softmax_state> total;
  by_row<const softmax_state> more;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const { total[row].merge(more[row]); }
};

}  // namespace calibrant::detail
