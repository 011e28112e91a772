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

/// By a mask, which may be null, or by the states of a forward pass.
template <class Mask>
CALIBRANT_HOST_DEVICE bool is_masked(const strided<const Mask>& mask, index_t row) {
  if constexpr (std::is_class_v<Mask>) {
    return static_cast<bool>(mask[row].masked);
  } else {
    return mask.data != nullptr && mask[row] == 0;
  }
}

template <class Real, class Mask>
struct check_temperature {
  strided<const Real> given;
  strided<const Mask> mask;
  double scale;
  double* temperatures;
  check valid;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    // A masked row may hold anything. The scale stands in, since it passes both tests.
    const double temperature = is_masked(mask, row) ? scale : given[row];
    temperatures[row] = temperature;
    if (!is_moderate(temperature) || !is_moderate(temperature / scale))
      valid.report(row, 0, cause_of(temperature));
  }
};

/// The reading with each row's own temperature, unless `given` is null.
template <class Real, class Mask>
logit_reading with_temperatures(auto& work, const char* name, index_t rows, logit_reading reading,
                                strided<const Real> given, strided<const Mask> mask) {
  if (given.data == nullptr) return reading;
  const logit_settings& set = reading.common.given;
  if (set.temperature != 1) fail("give `", name, "` as a setting or as a column, not as both");
  auto* const temperatures = work.template scratch<double>(rows);
  const check valid =
      work.add_check({name, "a number from 1e-9 to 1e9, also when divided by the scale", "row"});
  work.for_each(rows, check_temperature<Real, Mask>{given, mask, set.scale, temperatures, valid});
  reading.temperatures = temperatures;
  return reading;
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
template <class T, class Token, class Mask, class Real>
struct summarize_slice {
  logit_rows<const T> logits;
  strided<const Token> tokens;
  strided<const Mask> mask;
  strided<const Real> thresholds;
  logit_reading reading;
  softmax_state* by_slice;
  check valid;
  check valid_threshold;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / logits.slices();
    const index_t which = task % logits.slices();
    if (is_masked(mask, row)) return;
    const row_reading read = reading[row];
    const logit_slice<const T> slice = logits.slice(row, which);
    const index_t first = which * logits.slice_length;
    const index_t sampled = place_of(token_at(tokens, row), reading.part, first, slice.length);
    const float least_supported =
        thresholds.data == nullptr ? math::missing<float>() : read.least_within(thresholds[row]);
    const softmax_state state = summarize_logits(team, capped_slice<T>{slice, read.cap, sampled},
                                                 read.scale, least_supported);
    team.once([&] {
      by_slice[task] = state;
      if (thresholds.data != nullptr && math::is_missing(least_supported))
        valid_threshold.report(row, 0, cause::nan);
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
    const row_reading read = reading[row];
    read.stamp(state);
    state.token = token;
    if (!part.knows(token)) return known_token.report(row, 0, cause::out_of_range);
    if (!part.holds(token)) return;
    state.chosen = read.z_of(logits.row(row)[token - part.first]);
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
  auto* const by_slice = work.template scratch<softmax_state>(tasks);
  const check valid =
      work.add_check({name, logit_domain.description, "row", "column", logits.length}, rows);
  const check number =
      work.add_check({"support_threshold", "a number, or -inf for the whole row", "row"});
  work.for_each_team(tasks,
                     summarize_slice<T, Token, Mask, Real>{logits, tokens, mask, thresholds,
                                                           reading, by_slice, valid, number},
                     math::min(logits.length, logits.slice_length));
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
