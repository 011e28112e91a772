// The kernels that turn logits into softmax states, and states into log-probs and entropies.
#pragma once

#include <calibrant/detail/engine/masks.hpp>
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

/// Where the given logits lie in the vocabulary.
struct vocabulary_part {
  index_t first;
  index_t total;

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool knows(index_t token) const {
    return token >= 0 && token < total;
  }
};

CALIBRANT_INLINE std::uint16_t seam_checksum(index_t position) {
  const std::uint64_t spread = static_cast<std::uint64_t>(position) * 0x9e3779b97f4a7c15U;
  return static_cast<std::uint16_t>((spread ^ spread >> 32U) * 0xbf58476d1ce4e5b9U >> 48U);
}

/// Leaves out the sampled token, so that the rest keep their digits where it is nearly certain.
template <class T, class Token, class Mask>
struct summarize_slice {
  logit_rows<const T> logits;
  by_row<const Token> tokens;
  by_row<const Mask> mask;
  vocabulary_part part;
  softmax_scale scale;
  softmax_state* by_slice;
  check valid;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / logits.slices();
    const index_t which = task % logits.slices();
    if (is_masked(mask, row)) return;
    const logit_slice<const T> slice = logits.slice(row, which);
    const index_t first = which * logits.slice_length;
    const auto token = static_cast<index_t>(tokens[row]);
    const index_t place = part.knows(token) ? token - part.first - first : -1;
    const index_t sampled = place >= 0 && place < slice.length ? place : -1;
    const softmax_state state = summarize_logits(team, slice, sampled, scale);
    team.once([&] {
      by_slice[task] = state;
      const auto is_bad = [&](index_t i) {
        return !(static_cast<float>(slice[i]) < math::infinity<float>());
      };
      if (!math::is_missing(state.sum) && (sampled == -1 || !is_bad(sampled))) return;
      index_t i = 0;
      while (i + 1 < slice.length && !is_bad(i)) ++i;
      valid.report(row, first + i, cause_of(static_cast<float>(slice[i])));
    });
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
  check sound_mask;
  check known_token;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    const bool masked = is_masked(mask, row);
    const index_t first = row * logits.slices();
    softmax_state state = team.template merge_range<softmax_state>(
        first, masked ? first : first + logits.slices(), [&](index_t i) { return by_slice[i]; });
    state.masked = masked;
    team.once([&] {
      if (mask.data != nullptr && negative_flag::concerns(mask[row])) sound_mask.report(row);
      if (!masked) add_token(row, state);
      states[row] = state;
    });
  }

  CALIBRANT_HOST_DEVICE void add_token(index_t row, softmax_state& state) const {
    const auto token = static_cast<index_t>(tokens[row]);
    state.entries = logits.length;
    state.seams = static_cast<std::uint16_t>(seam_checksum(part.first + logits.length) -
                                             seam_checksum(part.first));
    state.temperature = static_cast<float>(temperature);
    state.token = token;
    if (!part.knows(token)) return known_token.report(row, 0, cause::out_of_range);
    if (token < part.first || token - part.first >= logits.length) return;
    state.chosen = static_cast<float>(logits.row(row)[token - part.first]) / temperature;
    softmax_state sampled{state.chosen, state.chosen > -math::infinity() ? 1.0 : 0.0};
    sampled.others = 0;
    state.merge_sums(sampled);
  }
};

/// The checks that a state covers its whole row, and that its parts belong together.
struct completeness {
  index_t vocabulary;
  check same_token;
  check same_temperature;
  check covered;
  check possible;

  template <class Call>
  completeness(Call& work, index_t total)
      : vocabulary(total),
        same_token(work.add_check(
            {"tokens",
             "differs between the shards, or from the forward pass; give each the same tokens",
             "row"})),
        same_temperature(work.add_check(
            {"temperature", "differs between the shards, or from the forward pass", nullptr})),
        covered(work.add_check({.argument = "states",
                                .expectation =
                                    "does not cover the vocabulary exactly once; merge "
                                    "every shard, each with its first_token and the same mask",
                                .row_unit = "row"})),
        possible(work.add_check({.argument = "logits",
                                 .expectation = "is all -inf, so no token is possible",
                                 .row_unit = "row"})) {}

  CALIBRANT_HOST_DEVICE void operator()(index_t row, const softmax_state& state) const {
    if ((state.doubts & softmax_state::tokens_differ) != 0) same_token.report(row);
    if ((state.doubts & softmax_state::temperatures_differ) != 0) same_temperature.report(row);
    if (state.entries != (state.masked ? 0 : vocabulary)) covered.report(row);
    if (state.masked) return;
    const bool is_ours =
        state.temperature != 0 && (state.doubts & softmax_state::made_by_hand) == 0;
    if (math::is_missing(state.chosen) || (is_ours && state.seams != seam_checksum(vocabulary)))
      covered.report(row);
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
