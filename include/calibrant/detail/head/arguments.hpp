// The named arguments of one call of a head.
#pragma once

#include <calibrant/detail/engine/masks.hpp>
#include <calibrant/detail/head/buffers.hpp>
#include <calibrant/detail/head/parts.hpp>
#include <calibrant/detail/logits/arguments.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

namespace output {
/// The gradient of a head's hidden states, in their shape.
CALIBRANT_DETAIL_OUTPUT(hidden_gradient, per_token);
/// The gradient of its weight, in float.
CALIBRANT_DETAIL_OUTPUT(weight_gradient, detail::any_shape);
/// The gradient of its bias, in float.
CALIBRANT_DETAIL_OUTPUT(bias_gradient, detail::any_shape);
}  // namespace output

namespace detail {

using head_gradients =
    columns<output::hidden_gradient, output::weight_gradient, output::bias_gradient>;
using sampler_columns = columns<column::temperature, column::support, column::support_threshold>;

template <class Space, class... Bindings>
class head_arguments : public arguments_in<Space, Bindings...> {
  using base = arguments_in<Space, Bindings...>;

 public:
  template <class Product, class T>
  explicit head_arguments(const head_parts<Product, T, Space>& head, const Bindings&... named)
      : base{{named...}} {
    (check<typename Bindings::name>(head, this->template spread<Bindings>(head.row_shape())), ...);
    check_footprints({footprint("hidden", head.hidden), footprint("weight", head.weight),
                      footprint("bias", head.bias),
                      footprint(Bindings::name::text, named.array)...});
  }

  template <const auto& Keyword>
  static constexpr bool holds = base::template has<name_of<Keyword>>;
  static constexpr bool wants_gradient = (contains<typename Bindings::name, head_gradients> || ...);

  /// The rows that the mask keeps.
  template <class Backend>
  std::vector<index_t> unmasked(buffers<Backend>& memory, index_t rows) const {
    std::vector<index_t> flags(static_cast<std::size_t>(rows), 1);
    if constexpr (holds<column::mask>) {
      const auto mask = this->template find<column::mask>();
      static_assert(std::is_integral_v<element_of<decltype(mask)>>,
                    "calibrant: tokens and masks must hold integers");
      flags = memory.template fetch<index_t>(mask);
    }
    std::vector<index_t> kept;
    for (index_t row = 0; row < rows; ++row) {
      const index_t flag = flags[static_cast<std::size_t>(row)];
      if (flag < 0) throw data_error(message("mask, row ", row), negative_mask, "mask", row, -1);
      if (flag > 0) kept.push_back(row);
    }
    return kept;
  }

 private:
  template <class Name>
  static void check(const auto& head, const dimensions& shape) {
    if constexpr (std::is_same_v<Name, name_of<output::hidden_gradient>>) {
      check_shape(Name::text, shape, head.hidden.shape(), "like the hidden states");
    } else if constexpr (std::is_same_v<Name, name_of<output::weight_gradient>>) {
      check_shape(Name::text, shape, head.weight.shape(), "like the weight");
    } else if constexpr (std::is_same_v<Name, name_of<output::bias_gradient>>) {
      check_shape(Name::text, shape, {head.weight.shape()[0]}, "one for each row of the weight");
    } else if constexpr (has_list<Name>) {
      dimensions lists = head.row_shape();
      lists.push_back(shape[shape.rank() - 1]);
      check_shape(Name::text, shape, lists, "one list for each hidden state");
    } else if constexpr (std::is_same_v<typename Name::extent, per_token> &&
                         Name::kind != keyword_kind::offsets) {
      check_shape(Name::text, shape, head.row_shape(), "one value for each hidden state");
    }
  }
};

}  // namespace detail
}  // namespace calibrant::inline CALIBRANT_RELEASE
