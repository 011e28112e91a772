// The batch on which a head runs its objective: the caller's columns, and the head's own.
#pragma once

#include <tuple>

#include <calibrant/detail/head/arguments.hpp>
#include <calibrant/detail/head/chunks.hpp>
#include <calibrant/loss.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Binding>
auto if_for_objective([[maybe_unused]] const Binding& bound) {
  using name = typename Binding::name;
  static_assert(!contains<name, columns<column::logprobs, column::entropy>>,
                "calibrant: a head works out `logprobs` and `entropy` itself");
  if constexpr (name::kind == keyword_kind::output ||
                contains<name, join<sampler_columns, columns<column::mask, given::tokens>>>) {
    return std::tuple<>();
  } else {
    return std::tuple<Binding>(bound);
  }
}

template <class Binding>
inline constexpr bool is_double_by_token =
    Binding::name::kind == keyword_kind::values&& is_on_tokens<typename Binding::name> &&
    !contains<typename Binding::name, sampler_columns> &&
    std::is_same_v<element_of<typename Binding::view_type>, double>;

template <class Backend, class Loss, class... Bindings>
class loss_batch {
  using space = typename Backend::space;
  using arguments = head_arguments<space, Bindings...>;
  using real = std::conditional_t<(is_double_by_token<Bindings> || ...), double, float>;
  static_assert(is_policy_loss<policy_of<Loss>>, "calibrant: a head needs a loss of `logprobs`");

 public:
  /// Until a row's chunk has run, it holds a stand-in that any loss can take.
  view<real, space> logprobs;
  view<real, space> entropy;
  view<real, space> of_logprobs;
  view<real, space> of_entropy;

  loss_batch(Backend& on, const objective::aggregated<Loss>& objective, const arguments& given,
             const dimensions& shape)
      : on_(on),
        memory_(buffers<Backend>::for_batch(on)),
        objective_(objective),
        given_(given),
        shape_(shape) {
    for (auto* array : {&logprobs, &entropy, &of_logprobs, &of_entropy})
      *array = memory_.template make<real>(shape);
    memory_.fill(logprobs.size(), single_rows(logprobs), -1);
    memory_.fill(entropy.size(), single_rows(entropy), 1);
  }

  [[nodiscard]] std::vector<index_t> unmasked() {
    return given_.unmasked(memory_, logprobs.size());
  }

  /// Checks the columns, and fixes the divisor while all `rows` still count.
  diagnostics start(row_list rows) {
    keep(rows);
    const diagnostics stats = run();
    objective_.settings.divisor = stats["divisor"];
    if (shape_.rank() == 1) {
      offsets_ = memory_.template fetch<index_t>(given_.template find<column::offsets, index_t>());
    } else {
      for (index_t row = 0; row <= shape_[0]; ++row) offsets_.push_back(row * shape_[1]);
    }
    return stats;
  }

  /// Masks the rollouts that cannot contribute, and returns the other rows.
  std::vector<index_t> without_idle(std::vector<index_t> rows) {
    constexpr bool by_row = arguments::template holds<column::token_advantages>;
    if (!idle_without_advantage<policy_of<Loss>>(objective_.settings) ||
        !(by_row || arguments::template holds<column::advantage>))
      return rows;
    rows = with_advantage(
        rows, offsets_,
        by_row ? memory_.template fetch<double>(given_.template find<column::token_advantages>())
               : memory_.template fetch<double>(given_.template find<column::advantage>()),
        by_row);
    keep(rows);
    return rows;
  }

  [[nodiscard]] auto independent_runs(row_list rows, index_t most) const {
    const bool coupled = couples_tokens<policy_of<Loss>>(
        objective_.settings, arguments::template holds<column::old_logprobs>);
    return plan_runs(rows, coupled ? offsets_ : std::vector<index_t>(), most);
  }

  /// Fills the slopes of the whole batch. With no old log-probs, the policy has not moved.
  diagnostics run() {
    const auto run_on = [&](const auto&... columns) {
      return objective_(on_,
                        batch(column::mask = mask_, column::logprobs = logprobs,
                              column::entropy = entropy, columns...),
                        of_logprobs, output::entropy_gradient = of_entropy)
          .get();
    };
    const auto callers = std::tuple_cat(if_for_objective(static_cast<const Bindings&>(given_))...);
    if constexpr (arguments::template holds<column::old_logprobs>) {
      return std::apply(run_on, callers);
    } else {
      return std::apply(run_on,
                        std::tuple_cat(callers, std::make_tuple(column::old_logprobs = logprobs)));
    }
  }

  void copy_to_outputs(row_list rows) {
    const index_t* const places = memory_.upload(rows).data();
    const auto copy = [&](const view<real, space>& from, const auto& to) {
      memory_.fill(from.size(), single_rows(to), 0);
      memory_.copy(std::ssize(rows), single_rows(from), single_rows(to), places, places);
    };
    copy(logprobs, given_.template find<output::logprobs>());
    copy(entropy, given_.template find<output::entropy>());
  }

 private:
  void keep(row_list rows) {
    std::vector<std::uint8_t> flags(static_cast<std::size_t>(logprobs.size()));
    for (const index_t row : rows) flags[static_cast<std::size_t>(row)] = 1;
    mask_ = {memory_.upload(std::span<const std::uint8_t>(flags)).data(), shape_};
  }

  Backend& on_;
  buffers<Backend> memory_;
  objective::aggregated<Loss> objective_;
  const arguments& given_;
  dimensions shape_;
  view<std::uint8_t, space> mask_;
  std::vector<index_t> offsets_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
