// A seeded batch in a back end's memory, made up for whatever columns a policy reads.
#pragma once

#include <calibrant/detail/base/random.hpp>
#include <calibrant/detail/host/host_data.hpp>
#include <calibrant/detail/stages/store.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// What is added to all of one column's values.
struct column_shift {
  const char* name = "";
  double by = 0;
};

/// Pools is the named_arguments of the values that the user wants drawn.
template <class Real, class Backend, class Pools>
class law_trial {
 public:
  static constexpr index_t rows = 31;
  static constexpr index_t tokens = 70;
  static constexpr index_t turns = 4;
  static constexpr index_t missing_row = 7;
  static constexpr index_t largest_group = 6;

  law_trial(Backend& on, const Pools& pools, bool reversed = false, column_shift shift = {})
      : on_(on),
        pools_(pools),
        reversed_(reversed),
        shift_(shift),
        groups_(on, filled<index_t>({rows},
                                    [](index_t row, index_t /*at*/) { return group_of(row); })) {}

  template <class... Names>
  auto batch_of(list<Names...> /*columns*/) {
    const auto mask = [this](index_t width, index_t empty_row) {
      return filled<unsigned char>({rows, width}, [=](index_t row, index_t at) {
        return row != empty_row && (at == 0 || (at < width - row % 4 && (at + row) % 7 != 3));
      });
    };
    return batch(groups_, column::mask = mask(tokens, 9), column::reference_mask = mask(tokens, -1),
                 column::turn_mask = mask(turns, 9), (keyword<Names>{} = column_of<Names>())...)
        .with({.masked_is_padding = true});
  }

  template <class Name>
  auto column_of() {
    constexpr index_t fixed = is_on_tokens<Name>   ? tokens
                              : is_by_peer<Name>   ? largest_group
                              : has_features<Name> ? 3
                                                   : turns;
    const double shift = std::string_view(Name::text) == shift_.name ? shift_.by : 0;
    if constexpr (Pools::template has<Name>) {
      const auto& pool = pools_.template get<Name>();
      if (pool.size() == 0 || pool.rank() != (has_features<Name> ? 2 : 1))
        fail("the values for ", Name::text, " have shape ", to_text(pool.shape()),
             "; expected a list, of rows if it has features");
      if (is_by_peer<Name> && pool.shape()[1] < largest_group)
        fail("the values for ", Name::text, " need a row of ", largest_group, " peers");
      const auto value = [&](index_t i, index_t j) {
        return pool.data()[i * pool.strides()[0] + j * pool.strides()[1]];
      };
      if constexpr (std::is_base_of_v<any_shape, typename Name::extent>) {
        return filled<Real>(
            {1, pool.size()}, [&](index_t /*row*/, index_t at) { return value(at, 0); }, true);
      }
      return filled<Real>(
          shape_of<Name>(has_features<Name> ? pool.shape()[1] : fixed),
          [&](index_t row, index_t at) {
            return value(static_cast<index_t>(roll<Name>(row, has_features<Name> ? 0 : at) *
                                              static_cast<double>(pool.shape()[0])),
                         has_features<Name> ? feature_of<Name>(row, at) : 0) +
                   shift;
          });
    } else {
      return filled<Real>(shape_of<Name>(fixed), [&](index_t row, index_t at) {
        return made_up<Name>(row, feature_of<Name>(row, at)) + shift;
      });
    }
  }

  /// Row by row, in the order that is not reversed.
  std::vector<double> read(const view<Real, typename Backend::space>& output) {
    std::vector<Real> raw(static_cast<std::size_t>(output.size()));
    access::runtime(on_).download(raw.data(), output.data(), raw.size() * sizeof(Real));
    std::vector<double> values;
    const index_t width = output.size() / rows;
    for (index_t i = 0; i < output.size(); ++i)
      values.push_back(raw.data()[source_of(i / width) * width + i % width]);
    return values;
  }

  template <class Name>
  auto blank() {
    return filled<Real>(shape_of<Name>(is_on_tokens<Name> ? tokens : turns),
                        [](index_t /*row*/, index_t /*at*/) { return 0; });
  }

 private:
  template <class Name>
  static constexpr bool is_by_peer = std::is_same_v<typename Name::extent, per_peer>;

  static index_t group_of(index_t row) {
    return row == 0 || row == missing_row ? -1 - row : row % 5;
  }

  /// In a reversed batch, a rollout's peers are in the reverse order too.
  template <class Name>
  [[nodiscard]] index_t feature_of(index_t row, index_t at) const {
    if (!is_by_peer<Name> || !reversed_) return at;
    index_t size = 0;
    for (index_t other = 0; other < rows; ++other) size += group_of(other) == group_of(row) ? 1 : 0;
    return at < size ? size - 1 - at : at;
  }

  template <class Name>
  static dimensions shape_of(index_t width) {
    return is_per_rollout<Name> ? dimensions{rows} : dimensions{rows, width};
  }

  /// From 0 to 1, exact in float.
  template <class Name>
  static double roll(index_t row, index_t at) {
    std::uint64_t seed = 0;
    for (const char letter : std::string_view(Name::text)) seed = draw(seed, letter);
    return static_cast<double>(draw(seed, row * tokens + at) % 1024) / 1024;
  }

  template <class Name>
  [[nodiscard]] double made_up(index_t row, index_t at) const {
    double unit = roll<Name>(row, at);
    const std::string_view name = Name::text;
    if (name == "turn_begin" || name == "turn_end")
      return static_cast<double>(15 * at + (name == "turn_end" ? 12 : 0));
    // Each group is a tree, in which a row's parent is one of the two before it.
    if (name == "parent") {
      const index_t parent = row - (row % 2 == 0 ? 5 : 10);
      return parent > 0 && group_of(parent) == group_of(row)
                 ? static_cast<double>(source_of(parent))
                 : -1;
    }
    if (name == "terminated" || name == "truncated") return unit < 0.05 ? 1 : 0;
    if (name == "lower" || name == "upper") return (unit + (name == "upper" ? 1 : 0)) / 2;
    if (name.ends_with("logprobs")) return -3 * unit;
    // A row's last `next_values` must agree with its `bootstrap_value`.
    if (name == "next_values") return roll<name_of<column::bootstrap_value>>(row, 0);
    if (name == "bootstrap_value") return unit;
    // One missing token makes its rollout missing, so most rows have none.
    if (Name::accepted.may_be_missing && !has_features<Name> && row % 11 == missing_row &&
        at % 5 == 0)
      return math::missing();
    // One group's rewards are all equal, and another's are 0 or 1.
    if (name == "reward" && row % 5 < 2) return row % 5 == 0 || unit < 0.5 ? 1 : 0;
    // Another has few distinct values in every column, so that keys and ranks tie.
    if (row % 5 == 4) unit = std::floor(3 * unit) / 4;
    const double lowest =
        math::max(Name::accepted.lowest,
                  math::min(Name::accepted.highest - 1, is_per_rollout<Name> ? 0.0 : -1.0));
    if (row == 3 && lowest == 0) return 0;
    return lowest + (unit + 0x1p-11) * math::min(Name::accepted.highest - lowest,
                                                 is_per_rollout<Name> ? 1.0 : 2.0);
  }

  [[nodiscard]] index_t source_of(index_t row) const { return reversed_ ? rows - 1 - row : row; }

  template <class T>
  view<T, typename Backend::space> filled(const dimensions& shape, const auto& value_at,
                                          bool flat = false) {
    std::vector<T> values;
    for (index_t row = 0; row < shape[0]; ++row) {
      for (index_t at = 0; at < (shape.rank() > 1 ? shape[1] : 1); ++at)
        values.push_back(static_cast<T>(value_at(source_of(row), at)));
    }
    auto& buffer =
        buffers_.emplace_back(access::runtime(on_).make_buffer(values.size() * sizeof(T)));
    access::runtime(on_).upload(buffer.data(), values.data(), values.size() * sizeof(T));
    return {reinterpret_cast<T*>(buffer.data()), flat ? dimensions{values.size()} : shape};
  }

  Backend& on_;
  const Pools& pools_;
  bool reversed_;
  column_shift shift_;
  std::vector<typename Backend::runtime_type::buffer> buffers_;
  group_index<Backend> groups_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
