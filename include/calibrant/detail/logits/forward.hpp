// The kernels that turn logits into softmax states, and states into log-probs and entropies.
#pragma once

#include <calibrant/core/columns.hpp>
#include <calibrant/detail/engine/masks.hpp>
#include <calibrant/detail/logits/reading.hpp>
#include <calibrant/detail/logits/rows.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

inline constexpr check_text token_check{
    .argument = "tokens",
    .expectation = "an id from 0 to the vocabulary's size less 1",
    .row_unit = "row"};

template <class Mask>
CALIBRANT_HOST_DEVICE bool is_masked(const strided<const Mask>& mask, index_t row) {
  return mask.data != nullptr && mask[row] == 0;
}

/// Where nothing was sampled, token 0 stands in.
template <class Token>
CALIBRANT_HOST_DEVICE index_t token_at(const strided<const Token>& tokens, index_t row) {
  return tokens.data == nullptr ? 0 : static_cast<index_t>(tokens[row]);
}

/// The token's place in a slice that starts at column `first`, or -1.
CALIBRANT_INLINE index_t place_of(index_t token, const vocabulary_part& part, index_t first,
                                  index_t length) {
  const index_t place = part.holds(token) ? token - part.first - first : -1;
  return place >= 0 && place < length ? place : -1;
}

CALIBRANT_INLINE std::uint16_t position_hash(index_t position) {
  const std::uint64_t spread = static_cast<std::uint64_t>(position) * 0x9e3779b97f4a7c15U;
  return static_cast<std::uint16_t>((spread ^ spread >> 32U) * 0xbf58476d1ce4e5b9U >> 48U);
}

/// Leaves out the sampled token, so that the rest keep their digits where it is nearly certain.
template <class T, class Token, class Mask>
struct summarize_slice {
  logit_rows<const T> logits;
  strided<const Token> tokens;
  strided<const Mask> mask;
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
    const index_t sampled = place_of(token_at(tokens, row), part, first, slice.length);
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

struct softmax_terms {
  float maximum;
  float to_z;
  float least_supported;

  CALIBRANT_INLINE logit_terms<float> operator()(float logit) const {
    const float distance = math::max((logit - maximum) * to_z, -100.0F);
    const float e = probability_of(distance);
    return {{e, e * distance, math::select(logit >= least_supported, e, 0.0F)}};
  }
};

/// Sums the logits again, with their cap and threshold. A cap keeps their order, so the `plain`
/// state already has their peak.
template <class Team, class T>
CALIBRANT_INLINE softmax_state resummarize(Team team, logit_slice<const T> logits, index_t left_out,
                                           const softmax_state& plain, const logit_reading& reading,
                                           double threshold) {
  const float maximum = reading.cap(plain.sum > 0 ? reading.capped_at(plain.peak) : lowest_logit);
  const logit_terms<double> sums =
      sum_logits(team,
                 softmax_terms{maximum, static_cast<float>(1 / reading.temperature()),
                               reading.least_within(threshold)},
                 capped_slice<T>{logits, reading.cap, left_out});
  softmax_state state{maximum / reading.temperature(), sums[0], sums[1]};
  state.others = state.sum;
  if (!math::is_missing(threshold)) state.support = state.peak + math::log(sums[2]);
  return state;
}

template <class T, class Token, class Mask, class Real>
struct resummarize_slice {
  logit_rows<const T> logits;
  strided<const Token> tokens;
  strided<const Mask> mask;
  strided<const Real> thresholds;
  logit_reading reading;
  softmax_state* by_slice;
  check valid;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / logits.slices();
    const index_t which = task % logits.slices();
    if (is_masked(mask, row)) return;
    const logit_slice<const T> slice = logits.slice(row, which);
    const double threshold = thresholds.data == nullptr ? math::missing() : thresholds[row];
    const softmax_state state = resummarize(
        team, slice,
        place_of(token_at(tokens, row), reading.part, which * logits.slice_length, slice.length),
        by_slice[task], reading, threshold);
    team.once([&] {
      by_slice[task] = state;
      if (thresholds.data != nullptr && math::is_missing(threshold))
        valid.report(row, 0, cause::nan);
    });
  }
};

template <class T, class Token, class Mask>
struct merge_slices {
  logit_rows<const T> logits;
  strided<const Token> tokens;
  strided<const Mask> mask;
  logit_reading reading;
  const softmax_state* by_slice;
  strided<softmax_state> states;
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
    const index_t token = token_at(tokens, row);
    const vocabulary_part& part = reading.part;
    state.entries = logits.length;
    state.range_checksum = static_cast<std::uint16_t>(position_hash(part.first + logits.length) -
                                                      position_hash(part.first));
    reading.stamp(state);
    state.token = token;
    if (!part.knows(token)) return known_token.report(row, 0, cause::out_of_range);
    if (!part.holds(token)) return;
    state.chosen = reading.z_of(logits.row(row)[token - part.first]);
    softmax_state sampled{state.chosen, state.chosen > -math::infinity() ? 1.0 : 0.0};
    sampled.others = 0;
    state.merge_sums(sampled);
  }
};

/// The tokens, the mask and the thresholds may each be null.
template <class T, class Token, class Mask, class Real>
void summarize_rows(auto& work, const char* name, index_t rows, logit_rows<const T> logits,
                    strided<const Token> tokens, strided<const Mask> mask,
                    strided<const Real> thresholds, const logit_reading& reading,
                    strided<softmax_state> states) {
  const index_t tasks = rows * logits.slices();
  const index_t cost = math::min(logits.length, logits.slice_length);
  auto* const by_slice = work.template scratch<softmax_state>(tasks);
  const check valid =
      work.add_check({name, logit_domain.description, "row", "column", logits.length}, rows);
  work.for_each_team(tasks,
                     summarize_slice<T, Token, Mask>{logits, tokens, mask, reading.part,
                                                     reading.scale, by_slice, valid},
                     cost);
  if (reading.cap.applies() || thresholds.data != nullptr) {
    const check number =
        work.add_check({"support_threshold", "a number, or -inf for the whole row", "row"});
    work.for_each_team(tasks,
                       resummarize_slice<T, Token, Mask, Real>{logits, tokens, mask, thresholds,
                                                               reading, by_slice, number},
                       cost);
  }
  work.for_each_team(rows,
                     merge_slices<T, Token, Mask>{logits, tokens, mask, reading, by_slice, states,
                                                  work.add_check({"mask", negative_mask, "row"}),
                                                  work.add_check(token_check)},
                     8 * logits.slices());
}

/// The checks that a state covers its whole row, and that its parts belong together.
struct completeness {
  index_t vocabulary;
  check same_token;
  check same_settings;
  check covered;
  check possible;

  template <class Call>
  completeness(Call& work, index_t total, const char* logits = "logits")
      : vocabulary(total),
        same_token(work.add_check(
            {"tokens",
             "differs between the shards, or from the forward pass; give each the same tokens",
             "row"})),
        same_settings(work.add_check({"temperature",
                                      "differs between the shards, or from the forward pass; or "
                                      "else the softcap, the scale or the support does",
                                      nullptr})),
        covered(work.add_check({.argument = "states",
                                .expectation =
                                    "does not cover the vocabulary exactly once; merge "
                                    "every shard, each with its first_token and the same mask",
                                .row_unit = "row"})),
        possible(work.add_check({.argument = logits,
                                 .expectation = "is all -inf, so no token is possible",
                                 .row_unit = "row"})) {}

  CALIBRANT_HOST_DEVICE void operator()(index_t row, const softmax_state& state) const {
    if ((state.flags & softmax_state::tokens_differ) != 0) same_token.report(row);
    if ((state.flags & softmax_state::settings_differ) != 0) same_settings.report(row);
    if (state.entries != (state.masked ? 0 : vocabulary)) covered.report(row);
    if (state.masked) return;
    if (math::is_missing(state.chosen) || state.range_checksum != position_hash(vocabulary))
      covered.report(row);
    if (!(state.sum > 0)) possible.report(row);
  }
};

template <class Real>
struct finish_state {
  strided<const softmax_state> states;
  strided<Real> logprobs;
  strided<Real> entropy;
  completeness check_complete;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const softmax_state state = states[row];
    check_complete(row, state);
    if (logprobs.data != nullptr) logprobs[row] = static_cast<Real>(state.logprob());
    if (entropy.data != nullptr) entropy[row] = static_cast<Real>(state.entropy());
  }
};

struct copy_states {
  strided<softmax_state> target;
  const softmax_state* states;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const { target[row] = states[row]; }
};

struct merge_states {
  strided<softmax_state> total;
  strided<const softmax_state> more;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const { total[row].merge(more[row]); }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
