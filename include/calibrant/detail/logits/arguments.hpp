// The arguments of one call on logits: checked, and handed out by row.
#pragma once

#include <type_traits>

#include <calibrant/core/columns.hpp>
#include <calibrant/detail/engine/overlap.hpp>
#include <calibrant/detail/logits/divergence_state.hpp>
#include <calibrant/detail/logits/rows.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {
/// The extents that add a last dimension to the rows.
struct per_logit {};
struct per_listed_token {};
}  // namespace detail

namespace column {
/// For each row, the ids of the tokens that the sampler could draw. Negative ones are padding, and
/// the sampled token always counts among them.
CALIBRANT_COLUMN(support, detail::per_listed_token, {});
/// The same set, given as the least logit in it, after the temperature.
CALIBRANT_COLUMN(support_threshold, per_token, detail::anything);
/// Each row's own temperature, in the place of the setting. If the rows are [rollouts, tokens], it
/// may be one for each rollout.
CALIBRANT_COLUMN(temperature, per_token, detail::anything);
/// The same, for a teacher's logits.
CALIBRANT_COLUMN(teacher_temperature, per_token, detail::anything);
/// The loss's gradient with respect to each row's log-prob.
CALIBRANT_COLUMN(logprobs_gradient, per_token, detail::anything);
/// The same, with respect to its entropy.
CALIBRANT_COLUMN(entropy_gradient, per_token, detail::anything);
/// The same, with respect to its divergence.
CALIBRANT_COLUMN(divergence_gradient, per_token, detail::anything);
}  // namespace column

namespace output {
/// Each sampled token's log-prob.
CALIBRANT_DETAIL_OUTPUT(logprobs, per_token);
/// The entropy of each row of logits.
CALIBRANT_DETAIL_OUTPUT(entropy, per_token);
/// A `softmax_state` or a `divergence_state` for each row, which the backward pass takes.
CALIBRANT_DETAIL_OUTPUT(states, per_token);
}  // namespace output

namespace detail {

/// Names for the positional arguments.
namespace given {
CALIBRANT_COLUMN(logits, per_logit, {});
CALIBRANT_COLUMN(teacher_logits, per_logit, {});
CALIBRANT_COLUMN(teacher_tokens, per_listed_token, {});
CALIBRANT_COLUMN(teacher_logprobs, per_listed_token, {});
CALIBRANT_COLUMN(tokens, per_token, {.whole_numbers = true});
CALIBRANT_COLUMN(states, per_token, {});
CALIBRANT_DETAIL_OUTPUT(gradient, per_logit);
CALIBRANT_DETAIL_OUTPUT(values, per_token);
CALIBRANT_DETAIL_OUTPUT(total, per_token);
}  // namespace given

template <class Name>
inline constexpr bool has_vocabulary = std::is_same_v<typename Name::extent, per_logit>;
template <class Name>
inline constexpr bool has_list = std::is_same_v<typename Name::extent, per_listed_token>;

using temperature_columns = columns<column::temperature, column::teacher_temperature>;

template <class Name, class Element, class State>
constexpr void check_logit_argument_type() {
  if constexpr (has_vocabulary<Name>) {
    static_assert(contains<Element, list<float, float16, bfloat16>>,
                  "calibrant: logits and their gradient must hold float, float16 or bfloat16; cast "
                  "yours to float");
  } else if constexpr (contains<Name, columns<given::tokens, given::teacher_tokens, column::support,
                                              column::mask>>) {
    static_assert(std::is_integral_v<Element>, "calibrant: tokens and masks must hold integers");
  } else if constexpr (contains<Name, columns<given::states, given::total, output::states>>) {
    static_assert(std::is_same_v<Element, State>,
                  "calibrant: states must hold calibrant::softmax_state, or for a divergence "
                  "calibrant::divergence_state");
  } else {
    static_assert(contains<Element, list<float, double>>,
                  "calibrant: log-probs, entropies and their gradients must hold float or double, "
                  "and so must temperatures");
  }
}

/// Logits of a type that was refused become floats, so that no further errors follow.
template <class T, class Space>
auto or_float_logits(const view<T, Space>& logits) {
  if constexpr (contains<std::remove_const_t<T>, list<float, float16, bfloat16>>) {
    return logits;
  } else {
    return view<const_like<T, float>, Space>();
  }
}

template <class Allowed, class... Named>
constexpr void allow_only() {
  static_assert((contains<typename Named::name, Allowed> && ...),
                "calibrant: this function does not take one of these named arguments");
}

/// Named arguments that all lie in one memory space.
template <class Space, class... Bindings>
struct arguments_in : named_arguments<Bindings...> {
  static_assert(named_arguments<Bindings...>::template all_in<Space>,
                "calibrant: an array is not in this back end's memory space");

  /// The argument or, if it was not given, an absent view of Otherwise.
  template <const auto& Keyword, class Otherwise = float>
  [[nodiscard]] auto find() const {
    if constexpr (named_arguments<Bindings...>::template has<name_of<Keyword>>) {
      return this->template get<name_of<Keyword>>();
    } else {
      return view<Otherwise, Space>(absent{});
    }
  }

  /// An argument's shape, after a temperature for each rollout is spread over that one's tokens.
  template <class Binding>
  const dimensions& spread([[maybe_unused]] const dimensions& rows) {
    using bound = typename Binding::view_type;
    view<typename bound::element_type, typename bound::space>& array =
        static_cast<Binding&>(*this).array;
    if constexpr (contains<typename Binding::name, temperature_columns>) {
      if (rows.rank() == 2 && array.shape() == dimensions{rows[0]})
        array = {array.data(), rows, {array.strides()[0], 0}};
    }
    return array.shape();
  }
};

/// The first argument fixes the rows: [N] or [B, T], before the vocabulary if it is the logits.
template <class Space, class... Bindings>
class logit_arguments : public arguments_in<Space, Bindings...> {
  using base = arguments_in<Space, Bindings...>;
  using row_elements =
      list<std::conditional_t<has_vocabulary<typename Bindings::name> ||
                                  has_list<typename Bindings::name> ||
                                  contains<typename Bindings::name, temperature_columns>,
                              void, element_of<typename Bindings::view_type>>...>;
  static_assert(!contains<float, row_elements> || !contains<double, row_elements>,
                "calibrant: log-probs and entropies must both be float, or both double");
  // NOLINTNEXTLINE(misc-redundant-expression): it cannot tell the two columns apart
  using state = std::conditional_t<base::template has<name_of<given::teacher_logits>> ||
                                       base::template has<name_of<given::teacher_tokens>>,
                                   divergence_state, softmax_state>;

 public:
  explicit logit_arguments(Space /*space*/, const Bindings&... named) : base{{named...}} {
    (check_logit_argument_type<typename Bindings::name, element_of<typename Bindings::view_type>,
                               state>(),
     ...);
    (check<typename Bindings::name>(this->template spread<Bindings>(row_shape_)), ...);
    check_footprints({footprint_of(named)...});
  }

  [[nodiscard]] index_t rows() const { return element_count(row_shape_); }

  /// An argument that was not given becomes a null array of Otherwise.
  template <const auto& Keyword, class Otherwise = void>
  [[nodiscard]] auto by_row() const {
    return as_strided(this->template find<Keyword, Otherwise>());
  }

  /// An argument with a last dimension, in slices of this length.
  template <const auto& Keyword>
  [[nodiscard]] auto sliced(index_t slice_length = 1) const {
    if constexpr (has_vocabulary<name_of<Keyword>>) {
      return wide_rows(or_float_logits(this->template get<name_of<Keyword>>()), slice_length);
    } else {
      return wide_rows(this->template find<Keyword, const index_t>(), slice_length);
    }
  }

  template <const auto& Keyword>
  [[nodiscard]] bool holds() const {
    return this->template find<Keyword>().rank() > 0;
  }

  [[nodiscard]] index_t length() const { return logit_shape_[logit_shape_.rank() - 1]; }

  /// The precision of the log-probs and entropies, or of their gradients.
  using real = std::conditional_t<contains<double, row_elements>, double, float>;

 private:
  /// The gradient may be the logits themselves.
  template <class Name, class View>
  [[nodiscard]] footprint footprint_of(const binding<Name, View>& bound) const {
    if constexpr (std::is_same_v<Name, name_of<given::logits>> &&
                  base::template has<name_of<given::gradient>>) {
      const auto& gradient = this->template get<name_of<given::gradient>>();
      if (static_cast<const void*>(gradient.data()) == bound.array.data() &&
          gradient.strides() == bound.array.strides())
        return {Name::text, View()};
    }
    return {Name::text, bound.array};
  }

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
    } else if constexpr (std::is_same_v<Name, name_of<given::teacher_logits>>) {
      dimensions any_width = row_shape_;
      any_width.push_back(shape[shape.rank() - 1]);
      check_shape(Name::text, shape, any_width, "the rows of the logits");
    } else if constexpr (has_vocabulary<Name>) {
      check_shape(Name::text, shape, logit_shape_, "like the logits");
    } else if constexpr (has_list<Name>) {
      if (list_shape_.rank() == 0) {
        list_shape_ = row_shape_;
        list_shape_.push_back(shape[shape.rank() - 1]);
      }
      check_shape(Name::text, shape, list_shape_, "one list for each row");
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
  dimensions list_shape_;
};

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
