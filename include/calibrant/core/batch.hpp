// A batch: named columns over the same rollouts, and the groups that they fall into.
#pragma once

#include <type_traits>

#include <calibrant/core/columns.hpp>
#include <calibrant/core/group_index.hpp>
#include <calibrant/core/half.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

struct ungrouped {};

/// The family of every array that has none from adapt/.
struct vector_family {
  static constexpr int rank = 1;
  using flat = vector_family;

  template <class T>
  static std::vector<T> make(const dimensions& shape) {
    return std::vector<T>(static_cast<std::size_t>(element_count(shape)));
  }
};

template <class Column>
struct column_family : std::type_identity<vector_family> {};
template <class Name, class View, class Family>
struct column_family<binding<Name, held_view<View, Family>>> : std::type_identity<Family> {};

/// Whether the type of some rollout column lets it be [prompts, group size].
template <class... Columns>
inline constexpr bool may_be_by_prompt =
    ((is_per_rollout<typename Columns::name> && column_family<Columns>::type::rank != 1) || ...);

template <class Name>
inline constexpr bool holds_token_values =
    Name::kind == keyword_kind::values&& is_on_tokens<Name> && !holds_whole_numbers<Name>;

template <class Name, class Element>
inline constexpr bool may_hold =
    holds_token_values<Name>             ? contains<Element, list<float, double, float16, bfloat16>>
    : Name::kind == keyword_kind::values ? std::is_arithmetic_v<Element>
                                         : std::is_integral_v<Element>;

template <class Name, class Element>
constexpr void check_column_type() {
  if constexpr (Name::kind == keyword_kind::output) {
    static_assert(Name::kind != keyword_kind::output,
                  "calibrant: an output belongs in the call, not in the batch");
  } else if constexpr (adaptable<Element>) {
    static_assert(!adaptable<Element>,
                  "calibrant: a column is one array, not a list of them; join the rows, and give "
                  "their starts as column::offsets");
  } else if constexpr (Name::kind != keyword_kind::values) {
    static_assert(may_hold<Name, Element>,
                  "calibrant: offsets and masks must hold integers, or for a mask bool");
  } else if constexpr (holds_token_values<Name>) {
    static_assert(may_hold<Name, Element>,
                  "calibrant: a token column must hold float, double, float16 or bfloat16");
  } else {
    static_assert(may_hold<Name, Element>,
                  "calibrant: a rollout column must hold numbers, and so must flags");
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
  shape_agreement(const Inputs& inputs, bool takes_matrices) : takes_matrices_(takes_matrices) {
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

  /// The width of the arrays that are [prompts, group size], or 0 if there are none.
  [[nodiscard]] index_t group_size() const { return group_size_.value; }

  void add_groups(const group_table& groups) {
    groups_ = &groups;
    agree(rollouts_, groups.own_rollouts, "the group index", "rollouts");
  }

  /// Out of line, so that it is compiled once for each column and not for each batch too.
  template <class Name>
  __attribute__((noinline)) void add(const dimensions& shape) {
    using axis = typename Name::extent;
    using units [[maybe_unused]] =
        std::conditional_t<std::is_same_v<axis, per_turn>, turn_words, token_words>;
    if (shape.rank() == 0) return;
    if constexpr (is_per_rollout<Name>) {
      if (takes_matrices_ && shape.rank() == 2) return add_by_prompt(Name::text, shape);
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

  /// A single column is only a vector. An index with other groups than the rows is refused, since
  /// the matrix may be transposed.
  void add_by_prompt(const char* name, const dimensions& shape) {
    if (shape[1] == 1) return agree(rollouts_, shape[0], name, "rollouts");
    if (groups_ != nullptr && groups_->fixed_size != shape[1]) {
      fail(name, " has shape ", to_text(shape), ", so its rows are the groups; leave the group ",
           "index out of the batch, or pass a vector with one value for each rollout");
    }
    agree(group_size_, shape[1], name, "rollouts a prompt");
    agree(rollouts_, element_count(shape), name, "rollouts (its rows times its columns)");
  }

  static void check_rank(const char* name, const dimensions& shape, int rank, const char* layout) {
    if (shape.rank() != rank) fail(name, " has shape ", to_text(shape), "; expected ", layout);
  }

  static void agree(size_and_source& known, index_t size, const char* name, const char* unit) {
    if (known.source == nullptr) known = {size, name};
    if (known.value != size) {
      fail(name, " has ", size, " ", unit, ", but ", known.source, " has ", known.value);
    }
  }

  bool takes_matrices_;
  bool packed_[axes::size]{};
  const group_table* groups_ = nullptr;
  size_and_source group_size_;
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
/// If a rollout column is a matrix of Eigen or xtensor, its rows are the groups.
/// It copies no array, so the arrays and the index must outlive the work on it.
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
    detail::shape_agreement sizes(inputs_, detail::may_be_by_prompt<Columns...>);
    if (groups_ != nullptr) sizes.add_groups(*groups_);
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
    -> batch<std::conditional_t<detail::may_be_by_prompt<detail::binding<Names, Views>...>,
                                host_memory, detail::ungrouped>,
             detail::binding<Names, Views>...>;

template <class Backend, class... Names, class... Views>
batch(const group_index<Backend>&, detail::binding<Names, Views>...)
    -> batch<typename Backend::space, detail::binding<Names, Views>...>;

namespace detail {

template <class Batch>
concept any_batch = requires {
  typename Batch::group_space;
};

/// The token columns fix a call's precision. Without them, one column of doubles decides it.
template <class... Names, class... Views>
auto precision_of(list<binding<Names, Views>...> /*columns*/) {
  using tokens = join<list_if<holds_token_values<Names>, element_of<Views>>...>;
  using deciding = std::conditional_t<(tokens::size > 0), tokens, list<element_of<Views>...>>;
  return std::conditional_t<contains<double, deciding>, double, float>{};
}

/// Runs a call into a new array, which is like the batch's first column of that Extent.
template <class Extent, class GroupSpace, class... Columns>
auto into_new_array(const auto& call, auto& on, const batch<GroupSpace, Columns...>& data,
                    const auto&... outputs) {
  constexpr int model =
      position_in<std::true_type,
                  list<std::bool_constant<std::is_same_v<typename Columns::name::extent, Extent> &&
                                          Columns::name::kind != keyword_kind::offsets>...>>;
  static_assert(model >= 0 || std::is_same_v<Extent, per_rollout>,
                "calibrant: no column shows the result's shape; pass an array for it");
  static_assert(named_arguments<Columns...>::template all_in<host_memory>,
                "calibrant: a call returns only arrays in host memory; pass an array for it");
  using column = type_at<(model >= 0 ? model : 0), Columns...>;
  using family = typename column_family<column>::type;
  const dimensions shape =
      model >= 0 ? data.shape(keyword<typename column::name>{}) : dimensions{data.rollouts()};
  auto array = std::conditional_t<(model >= 0), family, typename family::flat>::template make<
      decltype(precision_of(list<Columns...>{}))>(shape);
  const auto target = as_view(array);
  if constexpr (named_arguments<Columns...>::template all_in<host_memory>)
    call(on, data, target.shape() == shape ? target : reshape(target, shape), outputs...).get();
  return array;
}

}  // namespace detail

}  // namespace calibrant::inline CALIBRANT_RELEASE
