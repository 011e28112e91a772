#include "record.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include <nlohmann/json.hpp>

#include "input_error.hpp"
#include "json_scanner.hpp"
#include "limits.hpp"

namespace advantages {
namespace {

using kind = field::kind;

// JSON has no infinity. It passes the parser as this number, which no writer spells so.
constexpr std::string_view infinity_stand_in = "1E+00308";

std::string as_strict_json(std::string_view json) {
  std::string strict;
  strict.reserve(json.size());
  json_scanner scanner;
  for (std::size_t at = 0; at < json.size(); ++at) {
    scanner.take(json[at]);
    const bool may_be_word =
        !scanner.in_string() && (json[at] == 'N' || json[at] == 'I') &&
        (at == 0 || std::string_view(":,[- \t\r\n").find(json[at - 1]) != std::string_view::npos);
    const std::string_view word = json[at] == 'N' ? "NaN" : "Infinity";
    if (may_be_word && json.substr(at).starts_with(word)) {
      strict += json[at] == 'N' ? "null" : infinity_stand_in;
      at += word.size() - 1;
    } else {
      strict += json[at];
    }
  }
  return strict;
}

/// Keeps the top level and its lists. It never recurses, however deep an ignored field goes.
class record_builder final : public nlohmann::json::json_sax_t {
 public:
  explicit record_builder(record& target) : record_(target) {}

  bool null() override { return add(kind::null, std::numeric_limits<double>::quiet_NaN()); }
  bool boolean(bool value) override { return add(kind::boolean, value ? 1 : 0); }
  bool number_integer(number_integer_t value) override { return add_integer(value); }
  bool number_unsigned(number_unsigned_t value) override { return add_integer(value); }
  bool string(string_t& value) override { return add(kind::text, 0, std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }

  bool number_float(number_float_t value, const string_t& spelling) override {
    if (spelling.ends_with(infinity_stand_in) && std::abs(value) == 1e308) {
      return add(kind::number, value * std::numeric_limits<double>::infinity());
    }
    if (depth_ > 1) return add(kind::number, value);
    if (spelling.find_first_of(".eE") == string_t::npos) return add(kind::number, value, spelling);
    const bool exact_integer = value == std::trunc(value) && std::abs(value) < 0x1p53;
    return exact_integer ? add_integer(static_cast<long long>(value)) : add(kind::number, value);
  }

  bool start_object(std::size_t /*size*/) override {
    if (depth_ > 0) add(kind::object, 0);
    ++depth_;
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    add(kind::list, 0);
    ++depth_;
    return true;
  }

  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool key(string_t& name) override {
    if (depth_ > 1) return true;
    const auto [entry, added] = record_.fields.try_emplace(name);
    if (record_.fields.size() > limits::fields)
      refuse(record_.place, ": has more fields than the limit of ", limits::fields);
    current_ = &entry->second;
    if (!added) current_->fault = "appears twice";
    name_ = shortened(name);
    return true;
  }

  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::detail::exception& fault) override {
    // The parser's own position counts within this record, and would mislead.
    std::string_view cause = fault.what();
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
    refuse(record_.place, name_.empty() ? "" : join(", at or after field ", name_),
           ": not valid JSON: ", shortened(cause.substr(0, cause.find("; last read")), 200));
  }

 private:
  template <class Integer>
  bool add_integer(Integer value) {
    return add(kind::number, static_cast<double>(value), depth_ == 1 ? std::to_string(value) : "");
  }

  bool add(kind type, double number, std::string text = {}) {
    if (depth_ == 0) refuse(record_.place, ": is ", describe(type), "; expected a JSON object");
    if (depth_ == 1) {
      current_->type = type;
      current_->number = number;
      current_->text = std::move(text);
    } else if (depth_ == 2 && current_->type == kind::list) {
      add_item(type, number, std::move(text));
    }
    return true;
  }

  void add_item(kind type, double number, std::string text) {
    if (type <= kind::number) return current_->numbers.push_back(number);
    if (type == kind::text) current_->texts.push_back(std::move(text));
    if (current_->first_other >= 0) return;
    current_->first_other = static_cast<long>(current_->numbers.size());
    current_->other_type = type;
  }

  record& record_;
  field* current_ = nullptr;
  std::string name_;
  long depth_ = 0;
};

}  // namespace

const char* describe(field::kind type) {
  constexpr const char* words[] = {"null or NaN", "a boolean", "a number",
                                   "a string",    "a list",    "an object"};
  return words[static_cast<int>(type)];
}

record parse_record(std::string_view json, std::string place) {
  // The parser would take a NUL for the end, and drop what follows.
  if (json.find('\0') != std::string_view::npos) refuse(place, ": holds a NUL byte");
  record parsed{std::move(place), {}};
  record_builder builder(parsed);
  nlohmann::json::sax_parse(as_strict_json(json), &builder);
  return parsed;
}

}  // namespace advantages
