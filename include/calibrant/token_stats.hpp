// The sampled token's log-prob and the entropy of each row of logits, in one pass, and their
// gradients. Within 2e-5 + 1e-6·|value| of float64 arithmetic on the same logits. A nearly
// certain token's log-prob, and its gradient, are also within a relative 1e-3.
#pragma once

#include <type_traits>
#include <utility>

#include <calibrant/detail/backend/cpu/softmax.hpp>
#include <calibrant/detail/engine/call.hpp>
#include <calibrant/detail/logits/arguments.hpp>
#include <calibrant/detail/logits/backward.hpp>

namespace calibrant {

/// Logits are [rows, vocabulary] or [rollouts, tokens, vocabulary], with any strides; every other
/// array has their shape without the vocabulary. A masked row is not read, and its outputs are 0.
/// Errors count the rows of a tensor in row-major order.
struct token_stats {
  double temperature = 1;
  /// For logits that are only a chunk or shard: the whole vocabulary's size, and the id of their
  /// first column. 0 means that they are the whole.
  index_t vocabulary = 0;
  index_t first_token = 0;

  /// Takes `column::mask`, and fills any of `output::logprobs`, `entropy` and `states`. Within
  /// `across`, and with a `vocabulary`, each rank holds one shard.
  template <back_end Backend, class Logits, class Tokens, class... Named>
  result<Backend> operator()(Backend& on, const Logits& logits, const Tokens& tokens,
                             const Named&... named) const {
    detail::allow_only<columns<column::mask, output::logprobs, output::entropy, output::states>,
                       Named...>();
    detail::communicator* const shards =
        vocabulary != 0 ? detail::access::runtime(on).joined : nullptr;
    return detail::jointly(shards, [&] {
      const detail::logit_arguments given(typename Backend::space{}, detail::given::logits = logits,
                                          detail::given::tokens = tokens, named...);
      const index_t length = columns_of(given);
      const bool sharded = shards != nullptr;
      if (place(length).total != length && !sharded) {
        detail::fail("the logits hold ", length, " of the vocabulary's ", vocabulary,
                     " entries; for a shard use partial, merge and finish, or `across`");
      }
      detail::call<Backend> work(on);
      auto states = given.template by_row<output::states, softmax_state>();
      if (states.data == nullptr)
        states = {work.template scratch<softmax_state>(given.rows()), 1, 1};
      if (sharded) {
        auto* const own = work.template scratch<softmax_state>(given.rows());
        work.agree_on("token_stats::temperature", temperature);
        work.agree_on("token_stats::vocabulary", vocabulary);
        work.agree_on("the rows of logits", given.rows());
        summarize(work, given, {own, 1, 1});
        work.merge_across_ranks(own, given.rows());
        work.for_each(given.rows(), detail::copy_states{states, own});
      } else {
        summarize(work, given, states);
      }
      conclude(work, given,
               {states.data, states.inner_size, states.outer_stride, states.inner_stride},
               place(length).total);
      return work.finish();
    });
  }

  /// Fills `states` from one chunk or shard of the vocabulary. Takes `column::mask`.
  template <back_end Backend, class Logits, class Tokens, class States, class... Named>
  result<Backend> partial(Backend& on, const Logits& logits, const Tokens& tokens, States&& states,
                          const Named&... named) const {
    detail::allow_only<columns<column::mask>, Named...>();
    const detail::logit_arguments given(typename Backend::space{}, detail::given::logits = logits,
                                        detail::given::tokens = tokens,
                                        output::states = std::forward<States>(states), named...);
    detail::call<Backend> work(on);
    summarize(work, given, given.template by_row<output::states>());
    return work.finish();
  }

  /// Merges the states of another part of the vocabulary into `total`.
  template <back_end Backend, class Total, class States>
  static result<Backend> merge(Backend& on, Total&& total, const States& states) {
    const detail::logit_arguments given(typename Backend::space{},
                                        detail::given::total = std::forward<Total>(total),
                                        detail::given::states = states);
    detail::call<Backend> work(on);
    work.for_each(given.rows(),
                  detail::merge_states{given.template by_row<detail::given::total>(),
                                       given.template by_row<detail::given::states>()});
    return work.finish();
  }

  /// Fills `output::logprobs` and `output::entropy` from states that cover the whole `vocabulary`.
  template <back_end Backend, class States, class... Named>
  result<Backend> finish(Backend& on, const States& states, const Named&... named) const {
    detail::allow_only<columns<output::logprobs, output::entropy>, Named...>();
    check_setting("token_stats::vocabulary", static_cast<double>(vocabulary), accepts::positive);
    const detail::logit_arguments given(typename Backend::space{}, detail::given::states = states,
                                        named...);
    detail::call<Backend> work(on);
    conclude(work, given, given.template by_row<detail::given::states>(), vocabulary);
    return work.finish();
  }

  /// Fills `gradient`, which is like `logits`, from `column::logprobs_gradient`, `entropy_gradient`
  /// or both. `states` are the forward pass's for these logits, merged over all shards. An upstream
  /// gradient that is not finite gives a row that is not finite.
  template <back_end Backend, class Logits, class Tokens, class States, class Gradient,
            class... Named>
  result<Backend> backward(Backend& on, const Logits& logits, const Tokens& tokens,
                           const States& states, Gradient&& gradient, const Named&... named) const {
    detail::allow_only<columns<column::logprobs_gradient, column::entropy_gradient>, Named...>();
    static_assert(sizeof...(Named) > 0,
                  "calibrant: the backward pass needs `logprobs_gradient` or `entropy_gradient`");
    const detail::logit_arguments given(
        typename Backend::space{}, detail::given::logits = logits, detail::given::tokens = tokens,
        detail::given::states = states, detail::given::gradient = std::forward<Gradient>(gradient),
        named...);
    detail::call<Backend> work(on);
    differentiate(work, given);
    return work.finish();
  }

 private:
  static index_t columns_of(const auto& given) {
    const auto& logits = given.template get<detail::name_of<detail::given::logits>>();
    return logits.shape()[logits.rank() - 1];
  }

  template <const auto& Keyword, class Backend>
  static auto sliced(const detail::call<Backend>& /*work*/, const auto& given) {
    return detail::logit_rows_of(given.template get<detail::name_of<Keyword>>(),
                                 Backend::runtime_type::logit_slice_length);
  }

  /// Checks the settings against logits of this length.
  [[nodiscard]] detail::vocabulary_part place(index_t length) const {
    check_setting("token_stats::temperature", temperature,
                  {.lowest = 1e-9, .highest = 1e9, .description = "a number from 1e-9 to 1e9"});
    const index_t total = vocabulary == 0 ? length : vocabulary;
    if (total < length || first_token < 0 || first_token > total - length) {
      detail::fail("token_stats: ", length, " logits from first_token ", first_token,
                   " do not fit a vocabulary of ", total);
    }
    return {first_token, total};
  }

  void summarize(auto& work, const auto& given, detail::by_row<softmax_state> states) const {
    const auto logits = sliced<detail::given::logits>(work, given);
    const auto tokens = given.template by_row<detail::given::tokens>();
    const auto mask = given.template by_row<column::mask, const unsigned char>();
    using logit = detail::pointee<decltype(logits.starts.data)>;
    using token = detail::pointee<decltype(tokens.data)>;
    using flag = detail::pointee<decltype(mask.data)>;

    const detail::vocabulary_part part = place(logits.length);
    const index_t tasks = given.rows() * logits.slices();
    auto* const by_slice = work.template scratch<softmax_state>(tasks);
    const detail::check valid = work.add_check(
        {"logits", detail::logit_domain.description, "row", "column", logits.length}, given.rows());
    work.for_each_team(
        tasks,
        detail::summarize_slice<logit, token, flag>{
            logits, tokens, mask, part, detail::softmax_scale(temperature), by_slice, valid},
        math::min(logits.length, logits.slice_length));
    work.for_each_team(given.rows(),
                       detail::merge_slices<logit, token, flag>{
                           logits, tokens, mask, part, temperature, by_slice, states,
                           work.add_check({"mask", detail::negative_mask, "row"}),
                           work.add_check(detail::token_check)},
                       8 * logits.slices());
  }

  template <class Given>
  static void conclude(auto& work, const Given& given, detail::by_row<const softmax_state> states,
                       index_t total) {
    using real = typename Given::real;
    work.for_each(given.rows(), detail::finish_state<real>{
                                    states, given.template by_row<output::logprobs, real>(),
                                    given.template by_row<output::entropy, real>(),
                                    detail::completeness(work, total)});
  }

  template <class Given>
  void differentiate(auto& work, const Given& given) const {
    const auto logits = sliced<detail::given::logits>(work, given);
    const auto gradient = sliced<detail::given::gradient>(work, given);
    const auto tokens = given.template by_row<detail::given::tokens>();
    using logit = detail::pointee<decltype(logits.starts.data)>;
    using real = typename Given::real;
    static_assert(std::is_same_v<logit*, decltype(gradient.starts.data)>,
                  "calibrant: the gradient must have the logits' element type");

    const detail::vocabulary_part part = place(logits.length);
    auto* const plans = work.template scratch<detail::row_gradient>(given.rows());
    work.for_each(given.rows(), detail::plan_gradient<detail::pointee<decltype(tokens.data)>, real>{
                                    given.template by_row<detail::given::states>(), tokens,
                                    given.template by_row<column::logprobs_gradient, const real>(),
                                    given.template by_row<column::entropy_gradient, const real>(),
                                    part, temperature, plans, work.add_check(detail::token_check),
                                    detail::completeness(work, part.total)});
    work.for_each_team(given.rows() * logits.slices(),
                       detail::differentiate_slice<logit>{
                           logits, gradient, detail::softmax_scale(temperature), plans},
                       math::min(logits.length, logits.slice_length));
  }
};

}  // namespace calibrant
