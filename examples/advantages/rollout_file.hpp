// A file of rollouts, read a field at a time into the columns of a batch.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "record.hpp"

namespace advantages {

/// One list from each line, packed.
template <class T>
struct lists {
  std::vector<T> values;
  std::vector<std::int64_t> offsets{0};
};

/// Every reader throws `input_error`, naming the line, the field and the cause.
class rollout_file {
 public:
  /// "-" is standard input.
  static rollout_file read(const std::string& path);
  /// `pieces` hands the text to a reader.
  using reader = std::function<void(std::string_view)>;
  rollout_file(const std::string& name, const std::function<void(const reader&)>& pieces);
  /// For lines that come one by one, from files of any kind. Their places must name the file.
  rollout_file() = default;
  void add(record line) { records_.push_back(std::move(line)); }

  /// Whether every recipe takes the lines of a group that share an `episode` as one rollout.
  bool joins_episodes = false;

  [[nodiscard]] std::size_t size() const { return records_.size(); }
  [[nodiscard]] rollout_file select(const std::vector<std::size_t>& rows) const;

  /// Whether any line has a value for the field, other than null.
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] bool has(std::size_t row, std::string_view name) const;
  /// The same for a field that will not be read, and so may be anything.
  [[nodiscard]] bool mentions(std::string_view name) const;
  /// The lines where it is not null. It may be absent only from a line that has `unless`.
  [[nodiscard]] std::vector<std::size_t> rows_with(std::string_view name,
                                                   std::string_view unless) const;

  /// Groups numbered by their names, whatever the lines' order.
  [[nodiscard]] std::vector<std::int64_t> groups() const;
  /// The same, for work that is quadratic in a group's size.
  [[nodiscard]] std::vector<std::int64_t> paired_groups() const;
  /// A line with no `episode` is one by itself.
  [[nodiscard]] std::vector<std::int64_t> episodes() const;
  [[nodiscard]] std::vector<double> numbers(std::string_view name) const;
  /// NaN where it is null or absent. It must appear on some line.
  [[nodiscard]] std::vector<double> numbers_or_missing(std::string_view name) const;
  /// NaN where it is null, and `absent` where it is absent.
  [[nodiscard]] std::vector<double> numbers_or(std::string_view name, double absent) const;
  /// NaN outside `rows_with(name, unless)`.
  [[nodiscard]] std::vector<double> numbers_unless(std::string_view name,
                                                   std::string_view unless) const;
  [[nodiscard]] std::vector<double> flags(std::string_view name) const;
  /// A number that the lines of a group must agree on.
  [[nodiscard]] std::vector<double> group_numbers(std::string_view name) const;

  /// A null item is NaN. If `like` is given, each list must be as long as that field's.
  [[nodiscard]] lists<double> number_lists(std::string_view name, std::string_view like = {}) const;
  [[nodiscard]] std::vector<std::vector<double>> states() const;
  /// All ones on a line that has none.
  [[nodiscard]] lists<std::uint8_t> mask(std::string_view like) const;
  /// A null item is -1, which is valid only under a mask.
  [[nodiscard]] lists<std::int64_t> integer_lists(std::string_view name) const;

  /// Null if the line lacks the field.
  [[nodiscard]] const field* find(std::size_t row, std::string_view name) const;
  [[nodiscard]] const std::string& place(std::size_t row) const { return records_[row].place; }
  [[nodiscard]] const field& get(std::size_t row, std::string_view name, field::kind type) const;

  /// `item` is a position in a list, or -1.
  [[noreturn]] void refuse_at(std::size_t row, std::string_view name, std::int64_t item,
                              std::string_view cause) const;

 private:
  [[nodiscard]] double number(std::size_t row, std::string_view name) const;
  [[nodiscard]] const std::vector<double>& list(std::size_t row, std::string_view name,
                                                std::string_view like) const;

  /// With a comma after it.
  std::string name_;
  std::vector<record> records_;
};

}  // namespace advantages
