// The sampled token's log-prob and the entropy of each row of logits, in one pass, and their
// gradients. Within 2e-5 + 1e-6·|value| of float64 arithmetic on the same logits. A nearly
// certain token's log-prob, and its gradient, are also within a relative 1e-3.
#pragma once

#include <type_traits>
#include <utility>

#include <calibrant/detail/backend/cpu/logit_functions.hpp>
#include <calibrant/detail/engine/call.hpp>
#include <calibrant/detail/logits/arguments.hpp>
#include <calibrant/detail/logits/backward.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Logits are [rows, vocabulary] or [rollouts, tokens, vocabulary], with any strides; every other
/// array has their shape without the vocabulary. A masked row is not read, and its outputs are 0.
/// Errors count the rows of a tensor in row-major order.
struct token_stats {
  /// The sampler's temperature, from 1e-9 to 1e9. Or give each row its own, as
  /// `column::temperature`, to every call that takes logits.
  double temperature = 1;
  /// For logits that are only a chunk or shard, the whole vocabulary's size; else 0.
  index_t vocabulary = 0;
  /// The id of their first column.
  index_t first_token = 0;
  /// The model's cap on a logit's size, or 0 for none: see `logit_settings`.
  double softcap = 0;
  /// The model's factor on its logits.
  double scale = 1;

  /// Takes `column::mask`, and fills any of `output::logprobs`, `entropy` and `states`. With
  /// `column::support` or `support_threshold`, the log-prob is over those tokens alone; the entropy
  /// stays the whole row's. Within `across`, and with a `vocabulary`, each rank holds one shard.
  template <back_end Backend, class Logits, class Tokens, class... Named>
  result<Backend> operator()(Backend& on, const Logits& logits, const Tokens& tokens,
                             const Named&... named) const {
    detail::allow_only<
        columns<column::mask, column::temperature, column::support, column::support_threshold,
                output::logprobs, output::entropy, output::states>,
        Named...>();
    detail::communicator* const shards =
        vocabulary != 0 ? detail::access::runtime(on).joined : nullptr;
    return detail::jointly(shards, [&] {
      const detail::logit_arguments given(typename Backend::space{}, detail::given::logits = logits,
                                          detail::given::tokens = tokens, named...);
      const detail::logit_reading reading = read(given);
      const bool sharded = shards != nullptr;
      if (reading.part.total != given.length() && !sharded) {
        detail::fail("the logits hold ", given.length(), " of the vocabulary's ", vocabulary,
                     " entries; for a shard use partial, merge and finish, or `across`");
      }
      detail::call<Backend> work(on);
      auto states = given.template by_row<output::states, softmax_state>();
      if (states.data == nullptr)
        states = {work.template scratch<softmax_state>(given.rows()), 1, 1};
      if (sharded) {
        auto* const own = work.template scratch<softmax_state>(given.rows());
        reading.agree(work, "token_stats::");
        work.agree_on("the rows of logits", given.rows());
        summarize(work, given, {own, 1, 1});
        work.merge_across_ranks(own, given.rows());
        work.for_each(given.rows(), detail::copy_states{states, own});
      } else {
        summarize(work, given, states);
      }
      conclude(work, given, states.read_only(), reading.part.total);
      return work.finish();
    });
  }

  /// Fills `states` from one chunk or shard of the vocabulary. Takes the same columns.
  template <back_end Backend, class Logits, class Tokens, class States, class... Named>
  result<Backend> partial(Backend& on, const Logits& logits, const Tokens& tokens, States&& states,
                          const Named&... named) const {
    detail::allow_only<
        columns<column::mask, column::temperature, column::support, column::support_threshold>,
        Named...>();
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

  /// Fills `gradient`, which is like `logits` and may be them, from `column::logprobs_gradient`,
  /// `entropy_gradient` or both. `states` and the support are the forward pass's for these logits,
  /// merged over all shards. An upstream gradient that is not finite gives a row that is not
  /// finite.
  template <back_end Backend, class Logits, class Tokens, class States, class Gradient,
            class... Named>
  result<Backend> backward(Backend& on, const Logits& logits, const Tokens& tokens,
                           const States& states, Gradient&& gradient, const Named&... named) const {
    detail::allow_only<columns<column::logprobs_gradient, column::entropy_gradient,
                               column::temperature, column::support, column::support_threshold>,
                       Named...>();
    static_assert((detail::contains<typename Named::name,
                                    columns<column::logprobs_gradient, column::entropy_gradient>> ||
                   ...),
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
  template <class Given>
  [[nodiscard]] detail::logit_reading read(const Given& given) const {
    if (given.template holds<column::support>() &&
        given.template holds<column::support_threshold>())
      detail::fail("give `support` or `support_threshold`, not both");
    return detail::logit_reading::of(
        "token_stats::", {temperature, softcap, scale},
        detail::vocabulary_part::of("token_stats", given.length(), vocabulary, first_token));
  }

  [[nodiscard]] detail::logit_reading read(auto& work, const auto& given, auto mask) const {
    return detail::with_temperatures(work, "temperature", given.rows(), read(given),
                                     given.template by_row<column::temperature, const double>(),
                                     mask);
  }

  template <class Backend, class Given>
  void summarize(detail::call<Backend>& work, const Given& given,
                 detail::strided<softmax_state> states) const {
    const auto logits =
        given.template sliced<detail::given::logits>(Backend::runtime_type::logit_slice_length);
    const auto mask = given.template by_row<column::mask, const unsigned char>();
    const detail::logit_reading reading = read(work, given, mask);
    detail::summarize_rows(
        work, "logits", given.rows(), logits, given.template by_row<detail::given::tokens>(), mask,
        given.template by_row<column::support_threshold, const typename Given::real>(), reading,
        states);
    if constexpr (Given::template has<detail::name_of<column::support>>) {
      if (!given.template holds<column::support>()) return;
      const detail::token_lists lists = support_of(work, given, states, reading);
      work.for_each(given.rows(),
                    detail::add_listed_support<detail::pointee<decltype(logits.starts.data)>>{
                        logits, lists, reading, states},
                    64 * lists.width);
    }
  }

  static detail::token_lists support_of(auto& work, const auto& given, auto states,
                                        const detail::logit_reading& reading) {
    return detail::sorted_lists(work, "support", given.rows(),
                                given.template sliced<column::support>(), states, reading.part,
                                true);
  }

  template <class Given>
  static void conclude(auto& work, const Given& given, detail::strided<const softmax_state> states,
                       index_t total) {
    using real = typename Given::real;
    work.for_each(given.rows(), detail::finish_state<real>{
                                    states, given.template by_row<output::logprobs, real>(),
                                    given.template by_row<output::entropy, real>(),
                                    detail::completeness(work, total)});
  }

  template <class Backend, class Given>
  void differentiate(detail::call<Backend>& work, const Given& given) const {
    constexpr index_t slice_length = Backend::runtime_type::logit_slice_length;
    const auto logits = given.template sliced<detail::given::logits>(slice_length);
    const auto gradient = given.template sliced<detail::given::gradient>(slice_length);
    const auto tokens = given.template by_row<detail::given::tokens>();
    using real = typename Given::real;
    static_assert(std::is_same_v<detail::pointee<decltype(logits.starts.data)>*,
                                 decltype(gradient.starts.data)>,
                  "calibrant: the gradient must have the logits' element type");

    const auto states = given.template by_row<detail::given::states>();
    const detail::row_slopes<real> slopes{
        states, given.template by_row<column::logprobs_gradient, const real>(),
        given.template by_row<column::entropy_gradient, const real>(), read(work, given, states)};
    const bool listed = given.template holds<column::support>();
    const bool bounded = given.template holds<column::support_threshold>();
    auto* const plans = work.template scratch<detail::row_gradient>(given.rows());
    work.for_each(given.rows(), detail::plan_gradient<detail::pointee<decltype(tokens.data)>, real>{
                                    slopes, tokens,
                                    given.template by_row<column::support_threshold, const real>(),
                                    listed || bounded, plans, work.add_check(detail::token_check),
                                    detail::completeness(work, slopes.reading.part.total)});
    const auto fill = [&] {
      detail::fill_gradient(work, given.rows(), logits, gradient, slopes.reading, plans);
    };
    if constexpr (Given::template has<detail::name_of<column::support>>) {
      if (listed) {
        return detail::with_listed_gradients(work, given.rows(), logits, gradient,
                                             support_of(work, given, states, slopes.reading),
                                             slopes, fill);
      }
    }
    fill();
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
