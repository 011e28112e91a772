// From the last hidden states to log-probs, a loss or a divergence, and back to their gradients.
// Rows go through the output head in chunks, so the whole logits never exist.
//
// The matrix product is a policy, such as `eigen_product` or `cublas_product`:
//   product(on, a, b, c, scale, add)     c = scale · a · b, plus c itself if `add`
// a and b are matrices of the head's type, and c is of that type or float. It sums in float, and
// takes its turn among the back end's work.
#pragma once

#include <calibrant/detail/head/passes.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// The logits are hidden · weightᵀ + bias. Hidden states are [tokens, size] or [rollouts, tokens,
/// size], and the weight is [vocabulary, size]. It copies none of them.
///
/// Each call takes `column::temperature` and `mask`, and reads no masked row. It fills those of
/// `output::hidden_gradient`, `weight_gradient` and `bias_gradient` that it is given, waits for
/// its work, and throws as `result::get` does.
template <class Product, class T, class Space>
class head {
  static_assert(detail::contains<T, detail::list<float, float16, bfloat16>>,
                "calibrant: a head must hold float, calibrant::float16 or calibrant::bfloat16");

 public:
  /// A head with a bias. Throws `error` if the shapes disagree.
  template <class Hidden, class Weight, detail::known_array Bias>
  head(Product product, Hidden&& hidden, Weight&& weight, Bias&& bias,
       const head_settings& settings = {})
      : parts_{product, viewed(std::forward<Hidden>(hidden)), viewed(std::forward<Weight>(weight)),
               viewed(std::forward<Bias>(bias)), settings} {
    parts_.validate();
  }

  /// A head without a bias.
  template <class Hidden, class Weight>
  head(Product product, Hidden&& hidden, Weight&& weight, const head_settings& settings = {})
      : head(product, std::forward<Hidden>(hidden), std::forward<Weight>(weight),
             view<const T, Space>(detail::absent{}), settings) {}

  /// Fills `output::logprobs` and `entropy`, and takes a support, as `token_stats` does. The
  /// gradients follow from `column::logprobs_gradient`, `entropy_gradient` or both.
  template <back_end Backend, class Tokens, class... Named>
  void stats(Backend& on, const Tokens& tokens, const Named&... named) const {
    detail::allow_only<
        detail::join<detail::head_gradients, detail::sampler_columns,
                     columns<column::mask, column::logprobs_gradient, column::entropy_gradient,
                             output::logprobs, output::entropy>>,
        Named...>();
    detail::jointly(parts_.shards(on), [&] {
      detail::run_head_stats(
          on, parts_, detail::head_arguments(parts_, detail::given::tokens = tokens, named...));
      return diagnostics{};
    });
  }

  /// The objective on `stats`' log-probs and entropies, with its gradients from the same pass. It
  /// takes the objective's other columns, and a support. Rollouts that cannot contribute are
  /// skipped, unless `output::logprobs` or `entropy` is asked for. If any is, the diagnostics that
  /// leave it out have names such as `active_entropy`.
  template <back_end Backend, class Tokens, class Loss, class... Named>
  diagnostics loss(Backend& on, const Tokens& tokens, const objective::aggregated<Loss>& objective,
                   const Named&... named) const {
    using written =
        detail::join<detail::head_gradients, columns<output::logprobs, output::entropy>>;
    static_assert(((Named::name::kind != detail::keyword_kind::output ||
                    detail::contains<typename Named::name, written>)&&...),
                  "calibrant: this function does not take one of these named arguments");
    return detail::jointly(on, [&] {
      return detail::run_head_loss(
          on, parts_, objective,
          detail::head_arguments(parts_, detail::given::tokens = tokens, named...));
    });
  }

  /// Fills `values` with the divergence from another head, or from a `top_k`. `how` gives its kind
  /// and beta. It also takes `column::teacher_temperature`. The gradients follow from
  /// `column::divergence_gradient`.
  template <back_end Backend, class Teacher, class Values, class... Named>
  diagnostics divergence(Backend& on, const calibrant::divergence& how, const Teacher& teacher,
                         Values&& values, const Named&... named) const {
    detail::allow_only<detail::join<detail::head_gradients, detail::temperature_columns,
                                    columns<column::mask, column::divergence_gradient>>,
                       Named...>();
    return detail::jointly(parts_.shards(on), [&] {
      return detail::run_head_divergence(
          on, parts_, how, parts_of(teacher),
          detail::head_arguments(parts_, detail::given::values = std::forward<Values>(values),
                                 named...));
    });
  }

 private:
  template <class, class, class>
  friend class head;

  template <class Array>
  static view<const T, Space> viewed(Array&& array) {
    const auto given = detail::as_input(std::forward<Array>(array));
    constexpr bool alike = std::is_same_v<decltype(given), const view<const T, Space>>;
    static_assert(alike,
                  "calibrant: a head's hidden states, weight and bias must have one element type "
                  "and one memory space");
    if constexpr (alike) return given;
    return {};
  }

  template <class OtherProduct, class U>
  static const auto& parts_of(const head<OtherProduct, U, Space>& teacher) {
    return teacher.parts_;
  }
  template <class Tokens, class Logprobs>
  static const auto& parts_of(const top_k<Tokens, Logprobs>& teacher) {
    return teacher;
  }

  detail::head_parts<Product, T, Space> parts_;
};

namespace detail {
template <class Array>
using view_of = decltype(as_view(std::declval<Array>()));
}  // namespace detail

template <class Product, class Hidden, class Weight>
head(Product, Hidden&&, Weight&&, head_settings = {})
    -> head<Product, detail::element_of<detail::view_of<Hidden>>,
            typename detail::view_of<Hidden>::space>;

template <class Product, class Hidden, class Weight, detail::known_array Bias>
head(Product, Hidden&&, Weight&&, Bias&&, head_settings = {})
    -> head<Product, detail::element_of<detail::view_of<Hidden>>,
            typename detail::view_of<Hidden>::space>;

}  // namespace calibrant::inline CALIBRANT_RELEASE
