// The arguments of one call of the token statistics: checked, and handed out by row.
#pragma once

#include <type_traits>

#include <calibrant/core/columns.hpp>
#include <calibrant/detail/engine/overlap.hpp>
#include <calibrant/detail/logits/rows.hpp>

namespace calibrant {

namespace column {
/// The loss's gradient with respect to each row's log-prob, and to its entropy.
CALIBRANT_COLUMN(logprobs_gradient, per_token, detail::anything);
CALIBRANT_COLUMN(entropy_gradient, per_token, detail::anything);
}  // namespace column

namespace output {
CALIBRANT_DETAIL_OUTPUT(logprobs, per_token);
CALIBRANT_DETAIL_OUTPUT(entropy, per_token);
/// A `softmax_state` for each row, which the backward pass takes.
CALIBRANT_DETAIL_OUTPUT(states, per_token);
}  // namespace output

namespace detail {

/// Names for the positional arguments.
namespace given {
CALIBRANT_COLUMN(logits, per_token, {});
CALIBRANT_COLUMN(tokens, per_token, {});
CALIBRANT_COLUMN(states, per_token, {});
CALIBRANT_DETAIL_OUTPUT(gradient, per_token);
CALIBRANT_DETAIL_OUTPUT(total, per_token);
}  // namespace given

template <class Name>
inline constexpr bool has_vocabulary = contains<Name, columns<given::logits, given::gradient>>;

template <class Name, class Element>
constexpr void check_logit_argument_type() {
  if constexpr (has_vocabulary<Name>) {
    static_assert(contains<Element, list<float, float16, bfloat16>>,
                  "calibrant: logits must hold float, calibrant::float16 or calibrant::bfloat16");
  } else if constexpr (contains<Name, columns<given::tokens, column::mask>>) {
    static_assert(std::is_integral_v<Element>, "calibrant: tokens and masks must hold integers");
  } else if constexpr (contains<Name, columns<given::states, given::total, output::states>>) {
    static_assert(std::is_same_v<Element, softmax_state>,
                  "calibrant: states must hold calibrant::softmax_state");
  } else {
    static_assert(contains<Element, list<float, double>>,
                  "calibrant: log-probs, entropies and their gradients must hold float or double");
  }
}

template <class Allowed, class... Named>
constexpr void allow_only() {
  static_assert((contains<typename Named::name, Allowed> && ...),
                "calibrant: this function does not take one of these named arguments");
}

/// The first argument fixes the rows: [N] or [B, T], before the vocabulary if it is the logits.
template <class Space, class... Bindings>
class logit_arguments : public named_arguments<Bindings...> {
  using base = named_arguments<Bindings...>;
  static_assert(base::template all_in<Space>,
                "calibrant: an array is not in this back end's memory space");
  using row_elements = list<std::conditional_t<has_vocabulary<typename Bindings::name>, void,
                                               element_of<typename Bindings::view_type>>...>;
  static_assert(!contains<float, row_elements> || !contains<double, row_elements>,
                "calibrant: log-probs and entropies must both be float, or both double");

 public:
  explicit logit_arguments(Space /*space*/, const Bindings&... named) : base{named...} {
    (check_logit_argument_type<typename Bindings::name, element_of<typename Bindings::view_type>>(),
     ...);
    this->each([this]<class Name>(Name, const auto& array) { this->check<Name>(array.shape()); });
    check_no_overlap(named...);
  }

  [[nodiscard]] index_t rows() const { return element_count(row_shape_); }

  /// A null Otherwise stands in for an argument that was not given.
  template <const auto& Keyword, class Otherwise = void>
  [[nodiscard]] auto by_row() const {
    if constexpr (base::template has<name_of<Keyword>>) {
      return rows_of(this->template get<name_of<Keyword>>());
    } else {
      return detail::by_row<Otherwise>{};
    }
  }

  /// The precision of the log-probs and entropies, or of their gradients.
  using real = std::conditional_t<contains<double, row_elements>, double, float>;

 private:
  template <class Name>
  void check(const dimensions& shape) {
    if (shape.rank() == 0) return;
    if constexpr (std::is_same_v<Name, name_of<given::logits>>) {
      if (shape.rank() < 2) {
        fail("logits has shape ", to_text(shape),
             "; expected [rows, vocabulary] or [rollouts, tokens, vocabulary]");
      }
      for (int axis = 0; axis < shape.rank() - 1; ++axis) row_shape_.push_back(shape[axis]);
      logit_shape_ = shape;
    } else if constexpr (std::is_same_v<Name, name_of<given::gradient>>) {
      check_shape(Name::text, shape, logit_shape_, "like the logits");
    } else if (row_shape_.rank() > 0) {
      check_shape(Name::text, shape, row_shape_, "one value for each row");
    } else if (shape.rank() < 3) {
      row_shape_ = shape;
    } else {
      fail(Name::text, " has shape ", to_text(shape), "; expected [rows] or [rollouts, tokens]");
    }
  }

  dimensions row_shape_;
  dimensions logit_shape_;
};

}  // namespace detail
}  // namespace calibrant
