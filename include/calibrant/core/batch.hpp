// A batch: named columns over the same rollouts, and the groups that they fall into.
#pragma once

#include <type_traits>

#include <calibrant/core/columns.hpp>
#include <calibrant/core/group_index.hpp>
#include <calibrant/core/half.hpp>

namespace calibrant {
namespace detail {

struct ungrouped {};

template <class Name, class Element>
constexpr void check_column_type() {
  static_assert(Name::kind != keyword_kind::output,
                "calibrant: an output belongs in the call, not in the batch");
  if constexpr (Name::kind == keyword_kind::offsets || Name::kind == keyword_kind::mask) {
    static_assert(std::is_integral_v<Element>, "calibrant: offsets and masks must hold integers");
  } else if constexpr (!is_on_tokens<Name> || holds_whole_numbers<Name>) {
    static_assert(std::is_arithmetic_v<Element>,
                  "calibrant: a rollout column must hold numbers, and so must flags");
  } else {
    static_assert(contains<Element, list<float, double, float16, bfloat16>>,
                  "calibrant: a token column must hold float, double, float16 or bfloat16");
  }
}

using axes = list<per_token, per_reference_token, per_turn>;

struct token_words {
  static constexpr const char* packed = "[all tokens], since the batch has offsets";
  static constexpr const char* padded = "[rollouts, tokens], since the batch has no offsets";
  static constexpr const char* all = "tokens";
  static constexpr const char* each = "tokens a rollout";
};

struct turn_words {
  static constexpr const char* packed = "[all turns], since the batch has turn_offsets";
  static constexpr const char* padded = "[rollouts, turns], since the batch has no turn_offsets";
  static constexpr const char* all = "turns";
  static constexpr const char* each = "turns a rollout";
};

/// Holds a set of arrays to one number of rollouts and, for each axis, one number of tokens.
/// The first array that shows a size fixes it.
class shape_agreement {
 public:
  /// Takes the batch's named_arguments.
  template <class Inputs>
  explicit shape_agreement(const Inputs& inputs) {
    inputs.each([this]<class Name>(Name, [[maybe_unused]] const auto& array) {
      if constexpr (Name::kind == keyword_kind::offsets) {
        packed_[position_in<typename Name::extent, axes>] = array.rank() > 0;
      }
    });
  }

  template <class Axis>
  [[nodiscard]] bool packed() const {
    return packed_[position_in<Axis, axes>];
  }

  [[nodiscard]] index_t rollouts() const { return rollouts_.value; }

  /// A padded row's length, or all the tokens of a packed axis.
  template <class Axis>
  [[nodiscard]] index_t width() const {
    return widths_[position_in<Axis, axes>].value;
  }

  void add_groups(index_t rollouts) { agree(rollouts_, rollouts, "the group index", "rollouts"); }

  /// Out of line, so that it is compiled once for each column and not for each batch too.
  template <class Name>
  __attribute__((noinline)) void add(const dimensions& shape) {
    using axis = typename Name::extent;
    using units [[maybe_unused]] =
        std::conditional_t<std::is_same_v<axis, per_turn>, turn_words, token_words>;
    if (shape.rank() == 0) return;
    if constexpr (is_per_rollout<Name>) {
      check_rank(Name::text, shape, 1, "one value for each rollout");
      agree(rollouts_, shape[0], Name::text, "rollouts");
    } else if constexpr (has_features<Name>) {
      check_rank(Name::text, shape, 2, "[rollouts, features]");
      agree(rollouts_, shape[0], Name::text, "rollouts");
    } else if constexpr (std::is_base_of_v<any_shape, axis>) {
      static_cast<void>(shape);
    } else if constexpr (Name::kind == keyword_kind::offsets) {
      check_rank(Name::text, shape, 1, "one value for each rollout, and one more");
      if (shape[0] == 0) fail(Name::text, " is empty; expected at least its first value, 0");
      agree(rollouts_, shape[0] - 1, Name::text, "rollouts (its size less one)");
    } else if (packed<axis>()) {
      check_rank(Name::text, shape, 1, units::packed);
      agree(widths_[position_in<axis, axes>], shape[0], Name::text, units::all);
    } else {
      check_rank(Name::text, shape, 2, units::padded);
      agree(rollouts_, shape[0], Name::text, "rollouts");
      agree(widths_[position_in<axis, axes>], shape[1], Name::text, units::each);
    }
  }

  template <class Arguments>
  void add_all(const Arguments& arguments) {
    arguments.each([this]<class Name>(Name, const auto& array) { this->add<Name>(array.shape()); });
  }

 private:
  struct size_and_source {
    index_t value = 0;
    const char* source = nullptr;
  };

  static void check_rank(const char* name, const dimensions& shape, int rank, const char* layout) {
    if (shape.rank() != rank) fail(name, " has shape ", to_text(shape), "; expected ", layout);
  }

  static void agree(size_and_source& known, index_t size, const char* name, const char* unit) {
    if (known.source == nullptr) known = {size, name};
    if (known.value != size) {
      fail(name, " has ", size, " ", unit, ", but ", known.source, " has ", known.value);
    }
  }

  bool packed_[axes::size]{};
  size_and_source rollouts_;
  size_and_source widths_[axes::size];
};

}  // namespace detail

/// What a batch's arrays cannot show by themselves.
struct batch_settings {
  /// Whether rewards and episode flags under the mask are padding. Without this, one that would be
  /// lost is an error.
  bool masked_is_padding = false;
  /// Whether rewards that are given as double were worked out in float, and have its rounding.
  bool rounded_to_float = false;
};

/// `batch(groups, column::reward = rewards, ...)`, or without `groups` where no stage needs them.
/// It copies nothing: the arrays and the index must outlive the work on it.
/// Throws `error` if the shapes disagree.
template <class GroupSpace, class... Columns>
class batch {
 public:
  using inputs_type = detail::named_arguments<Columns...>;
  using group_space = GroupSpace;

  /// A batch without groups.
  explicit batch(Columns... named) : inputs_{named...} { check(); }

  /// A batch whose rollouts fall into these groups.
  template <class Backend>
  explicit batch(const group_index<Backend>& groups, Columns... named)
      : groups_(&detail::access::table(groups)), inputs_{named...} {
    check();
  }

  template <class Backend>
  batch(const group_index<Backend>&&, Columns...) = delete;  // the index would dangle

  /// The same batch with other settings, as in `data.with({.masked_is_padding = true})`.
  [[nodiscard]] batch with(const batch_settings& settings) const {
    batch same = *this;
    same.settings_ = settings;
    return same;
  }
  /// The settings that it has.
  [[nodiscard]] const batch_settings& settings() const { return settings_; }

  /// How many rows it has.
  [[nodiscard]] index_t rollouts() const { return shapes().rollouts(); }

  /// A column's shape, which has rank 0 if the batch lacks the column.
  template <class Name>
  [[nodiscard]] dimensions shape(detail::keyword<Name> /*column*/) const {
    if constexpr (inputs_type::template has<Name>) return inputs_.template get<Name>().shape();
    return {};
  }

 private:
  friend detail::access;

  [[nodiscard]] detail::shape_agreement shapes() const {
    detail::shape_agreement sizes(inputs_);
    if (groups_ != nullptr) sizes.add_groups(groups_->own_rollouts);
    sizes.add_all(inputs_);
    return sizes;
  }

  void check() const {
    (detail::check_column_type<typename Columns::name,
                               detail::element_of<typename Columns::view_type>>(),
     ...);
    static_cast<void>(shapes());
  }

  const detail::group_table* groups_ = nullptr;
  inputs_type inputs_;
  batch_settings settings_{};
};

/// Whether a batch of this type holds the column.
template <class Batch, const auto& Column>
inline constexpr bool batch_has = Batch::inputs_type::template has<detail::name_of<Column>>;

template <class... Names, class... Views>
batch(detail::binding<Names, Views>...)
    -> batch<detail::ungrouped, detail::binding<Names, Views>...>;

template <class Backend, class... Names, class... Views>
batch(const group_index<Backend>&, detail::binding<Names, Views>...)
    -> batch<typename Backend::space, detail::binding<Names, Views>...>;

}  // namespace calibrant
