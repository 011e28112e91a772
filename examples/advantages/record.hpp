// One rollout's JSON object, flattened to the kinds of value that a recipe can read.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace advantages {

struct field {
  /// NaN counts as null.
  enum class kind { null, boolean, number, text, list, object };

  kind type = kind::null;
  /// NaN for null, and 0 or 1 for a boolean.
  double number = 0;
  /// A string's content, or the digits of a number that is exactly an integer.
  std::string text;
  /// A list's items: its nulls, booleans and numbers, and its strings.
  std::vector<double> numbers;
  std::vector<std::string> texts;
  /// The position and kind of a list's first item that is not among `numbers`.
  long first_other = -1;
  kind other_type = kind::null;
  /// Why it cannot be read, if it cannot.
  std::string fault;
};

const char* describe(field::kind type);

struct record {
  /// Such as "line 3".
  std::string place;
  std::map<std::string, field, std::less<>> fields;
};

/// Accepts Python's NaN and Infinity. Throws `input_error`.
record parse_record(std::string_view json, std::string place);

}  // namespace advantages
