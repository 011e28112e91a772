// A call together with its arguments. Stages load their columns from it, and leave nothing in it
// for each other.
#pragma once

#include <type_traits>
#include <utility>

#include <calibrant/core/batch.hpp>
#include <calibrant/detail/engine/masks.hpp>
#include <calibrant/detail/engine/overlap.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Real, class Name, class View>
constexpr bool has_precision(const binding<Name, View>* /*bound*/) {
  constexpr bool typed = Name::kind == keyword_kind::values || Name::kind == keyword_kind::output;
  constexpr bool widens = Name::kind == keyword_kind::values && std::is_same_v<Real, float> &&
                          contains<element_of<View>, list<float16, bfloat16>>;
  return !typed || !is_on_tokens<Name> || holds_whole_numbers<Name> || widens ||
         std::is_same_v<element_of<View>, Real>;
}

inline constexpr const char* lacks_groups =
    "this call needs groups; give the batch a group_index, or rewards as [prompts, group size]";

template <class Backend, class Batch, class Main, class... Outputs>
class context;

/// Main is the binding of the call's first output, whose element type is the call's precision.
template <class Backend, class GroupSpace, class... Columns, class Main, class... Outputs>
class context<Backend, batch<GroupSpace, Columns...>, Main, Outputs...> : public call<Backend> {
  using inputs_type = named_arguments<Columns...>;
  using outputs_type = named_arguments<Main, Outputs...>;

 public:
  using space = typename Backend::space;
  using real = element_of<typename Main::view_type>;

  static_assert(inputs_type::template all_in<space> && outputs_type::template all_in<space> &&
                    contains<GroupSpace, list<ungrouped, space>>,
                "calibrant: an array or the group index is not in this back end's memory space");
  static_assert(contains<real, list<float, double>>,
                "calibrant: the output must hold float or double");
  /// A call that fails these compiles no stage, so that its report is the one sentence.
  static constexpr bool has_allowed_types =
      contains<real, list<float, double>> &&
      (may_hold<typename Columns::name, element_of<typename Columns::view_type>> && ...);
  static constexpr bool is_well_typed =
      has_allowed_types && (has_precision<real>(static_cast<Columns*>(nullptr)) && ...) &&
      (has_precision<real>(static_cast<Outputs*>(nullptr)) && ...);
  static_assert(is_well_typed || !has_allowed_types,
                "calibrant: token columns and outputs must all hold float, or all double; beside "
                "float, a column may hold 16-bit floats");

  static constexpr bool is_grouped = !std::is_same_v<GroupSpace, ungrouped>;
  template <class Name>
  static constexpr bool has = inputs_type::template has<typename Name::stored>;
  template <class Name>
  static constexpr bool wants = outputs_type::template has<Name>;

  /// Only float may transpose, since its rounding hides the new order of the sums in double.
  static constexpr bool may_transpose = Backend::runtime_type::transposes &&
                                        std::is_same_v<real, float> &&
                                        std::is_same_v<typename Main::name::extent, per_token>;

  const batch<GroupSpace, Columns...>& data;

  context(Backend& on, const batch<GroupSpace, Columns...>& given, Main main, Outputs... further)
      : call<Backend>(on),
        data(given),
        inputs_(access::inputs(given)),
        outputs_{main, further...},
        groups_(access::groups(given)),
        shapes_(access::shapes(given)) {
    shapes_.add_all(outputs_);
    check_no_overlap(main, further..., static_cast<const Columns&>(inputs_)...);
    if constexpr (may_be_by_prompt<Columns...>) {
      if (groups_ == nullptr && shapes_.group_size() > 0)
        groups_ = &(matrix_rows_ = fixed_table(*this, {rollouts(), shapes_.group_size()}));
    }
  }

  /// Where an array's rank is known only at run time, `is_grouped` cannot tell.
  [[nodiscard]] bool has_groups() const { return groups_ != nullptr; }

  [[nodiscard]] index_t rollouts() const { return shapes_.rollouts(); }

  /// For a stage that needs every row of a group at hand.
  [[nodiscard]] const group_table& groups() const {
    if (!has_groups()) fail(lacks_groups);
    if (groups_->spans_ranks)
      fail("this stage needs whole groups, so build their index outside `across`");
    return *groups_;
  }

  [[nodiscard]] const group_table& groups_on_any_rank() const {
    if (!has_groups()) fail(lacks_groups);
    if (groups_->spans_ranks && !this->spans_ranks())
      fail("a group index that was built in `across` works only there");
    return *groups_;
  }

  /// `width` values for each row of a group index that spans ranks.
  template <class T>
  T* gather_rows(const T* own, index_t width = 1) {
    this->agree_on("the group index, by its fingerprint", groups_->fingerprint);
    const gathered<T> all = this->gather(own, rollouts() * width);
    if (all.count != groups_->rollouts * width || all.first_own != groups_->first_own * width)
      fail("the group index was built across other ranks than these");
    return all.values;
  }

  /// Whether the batch has the column, and it is not `absent`.
  template <class Name>
  [[nodiscard]] bool given() const {
    if constexpr (has<Name>) return input<Name>().rank() > 0;
    return false;
  }

  /// A few units in the last place of rewards that are made from these columns.
  template <class... Names>
  [[nodiscard]] double rounding_of(list<Names...> /*columns*/) const {
    return data.settings().rounded_to_float || (is_narrow<Names>() || ...) ? 0x1p-21 : 0x1p-50;
  }

  template <class Name>
  [[nodiscard]] const auto& input() const {
    return inputs_.template get<typename Name::stored>();
  }

  template <class Name>
  [[nodiscard]] const auto& output() const {
    return outputs_.template get<Name>();
  }

  [[nodiscard]] const auto& main_output() const { return output<typename Main::name>(); }

  /// Whether the output lies as [steps, environments], with rows enough for a vector.
  bool is_time_major() {
    if constexpr (may_transpose) {
      const auto first = as_stream(main_output());
      return first.row_stride == 1 && first.stride != 1 && rollouts() >= 16;
    }
    return false;
  }

  /// A token output, or a null stream if the caller did not ask for it.
  template <class Name>
  [[nodiscard]] token_stream<real> optional_stream() const {
    if constexpr (wants<Name>) {
      return as_stream(output<Name>());
    } else {
      return {};
    }
  }

  /// Room for a token signal: the first output if it can and may serve, and else scratch memory.
  token_stream<real> token_buffer(bool may_use_output) {
    if (is_on_tokens<typename Main::name> && may_use_output) return as_stream(main_output());
    return token_scratch();
  }

  /// A token column in the call's precision, or a null stream if the batch lacks it.
  template <class Name>
  token_stream<const real> stream() {
    if constexpr (!has<Name>) {
      return {};
    } else if constexpr (std::is_same_v<decltype(as_stream(input<Name>())),
                                        token_stream<const real>>) {
      return as_stream(input<Name>());
    } else {
      token_stream<real>& copy =
          converted_[position_in<typename Name::stored, typename inputs_type::names>];
      if (copy.data == nullptr) {
        using axis = typename Name::extent;
        const auto given = as_stream(input<Name>());
        copy = token_scratch<axis>();
        convert_tokens<pointee<decltype(given.data)>, real> kernel{layout<axis>(), given, copy};
        if (copy.stride != 1)
          kernel = {kernel.layout.transposed(), given.transposed(), copy.transposed()};
        const index_t slots = kernel.layout.slots();
        this->for_each_team(slots, kernel, kernel.layout.tokens_per(slots));
      }
      return {copy.data, copy.row_stride, copy.stride};
    }
  }

  template <class Axis = per_token>
  token_stream<real> token_scratch() {
    const token_layout tokens = layout<Axis>();
    real* const room = this->template scratch<real>(tokens.tokens_per(1));
    if (std::is_same_v<Axis, per_token> && is_time_major()) return {room, 1, tokens.rows};
    return dense_stream(room, tokens);
  }

  /// Where a rollout column lies in double, once a stage has loaded it.
  template <class Name>
  const double*& loaded() {
    return loaded_[position_in<typename Name::stored, typename inputs_type::names>];
  }

  /// The first use of an axis launches the checks of its offsets and its mask.
  template <class Axis>
  token_layout layout() {
    using offsets = typename axis_columns<Axis>::offsets;
    token_layout& known = layouts_[position_in<Axis, axes>];
    if (std::exchange(is_laid_out_[position_in<Axis, axes>], true)) return known;
    known = {rollouts(), shapes_.template width<Axis>(), nullptr};
    if constexpr (has<offsets>) {
      if (shapes_.template packed<Axis>())
        known = packed_layout(*this, offsets::text, as_strided(input<offsets>()), rollouts(),
                              known.width);
    }
    if constexpr (has<typename axis_columns<Axis>::mask>) check_signs<Axis>(known);
    return known;
  }

  /// Byte masks of every type, and no mask at all, share one instantiation of each kernel.
  template <class Axis>
  [[nodiscard]] auto mask() const {
    using name = typename axis_columns<Axis>::mask;
    if constexpr (!has<name>) {
      return token_stream<const unsigned char>{};
    } else if constexpr (sizeof(*input<name>().data()) == 1) {
      const auto given = as_stream(input<name>());
      return token_stream<const unsigned char>{reinterpret_cast<const unsigned char*>(given.data),
                                               given.row_stride, given.stride};
    } else {
      return as_stream(input<name>());
    }
  }

 private:
  template <class Name>
  [[nodiscard]] bool is_narrow() const {
    if constexpr (has<Name>) {
      using element = element_of<std::remove_cvref_t<decltype(input<Name>())>>;
      return contains<element, list<float, float16, bfloat16>> && given<Name>();
    }
    return false;
  }

  template <class Axis>
  void check_signs([[maybe_unused]] const token_layout& tokens) {
    using name = typename axis_columns<Axis>::mask;
    const auto flags = as_stream(input<name>());
    if constexpr (may_be_negative<pointee<decltype(flags.data)>>) {
      const check sound = this->add_check(
          {name::text, negative_mask, "rollout", Axis::unit, tokens.width}, tokens.rows);
      this->for_each_team(tokens.slots(),
                          check_mask<pointee<decltype(flags.data)>>{tokens, flags, sound},
                          tokens.tokens_per(tokens.slots()));
    }
  }

  const inputs_type& inputs_;
  outputs_type outputs_;
  const group_table* groups_;
  group_table matrix_rows_;
  shape_agreement shapes_;
  token_layout layouts_[axes::size];
  bool is_laid_out_[axes::size]{};
  array<token_stream<real>, sizeof...(Columns)> converted_{};
  array<const double*, sizeof...(Columns)> loaded_{};
};

template <class Backend, class Batch, class Main, class... Outputs>
context(Backend&, const Batch&, Main, Outputs...) -> context<Backend, Batch, Main, Outputs...>;

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
