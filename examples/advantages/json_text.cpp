#include "json_text.hpp"

#include <algorithm>

#include "input_error.hpp"

namespace advantages {
namespace {

using visitor = std::function<void(std::string_view, std::string)>;

constexpr std::string_view blanks = " \t\r\n";
constexpr std::size_t none = std::string_view::npos;

/// The line of a position. Positions must be asked for in rising order.
class line_counter {
 public:
  explicit line_counter(std::string_view text) : text_(text) {}

  std::string at(std::size_t position) {
    for (; counted_ < std::min(position, text_.size()); ++counted_) {
      const bool lone_return =
          text_[counted_] == '\r' && !text_.substr(counted_).starts_with("\r\n");
      if (text_[counted_] == '\n' || lone_return) ++line_;
    }
    return join("line ", line_);
  }

 private:
  std::string_view text_;
  std::size_t counted_ = 0;
  long line_ = 1;
};

void split_lines(std::string_view text, const visitor& visit) {
  line_counter lines(text);
  for (std::size_t start = text.find_first_not_of(blanks); start != none;) {
    std::size_t end = start;
    while (end < text.size() && text[end] != '\n' && text[end] != '\r') ++end;
    visit(text.substr(start, end - start), lines.at(start));
    start = text.find_first_not_of(blanks, end);
  }
}

/// The comma or bracket that ends the array's item at `start`, or the end of the text.
std::size_t item_end(std::string_view text, std::size_t start) {
  long depth = 0;
  std::size_t at = start;
  for (; at < text.size(); at += text[at] == '"' ? string_length(text, at) : 1) {
    if (depth == 0 && (text[at] == ',' || text[at] == ']')) break;
    if (text[at] == '{' || text[at] == '[') ++depth;
    if (text[at] == '}' || text[at] == ']') --depth;
  }
  return at;
}

void split_array(std::string_view text, std::size_t opening, const visitor& visit) {
  line_counter lines(text);
  std::size_t end = opening;
  for (long item = 1; text[end] != ']'; ++item) {
    const std::size_t start = std::min(text.find_first_not_of(blanks, end + 1), text.size());
    end = item_end(text, start);
    const bool empty_array = item == 1 && text.substr(start).starts_with(']');
    if (!empty_array)
      visit(text.substr(start, end - start), join(lines.at(start), ", rollout ", item));
    if (end == text.size())
      refuse(lines.at(end), ": the array never closes; is the file cut short?");
  }
  const std::size_t extra = text.find_first_not_of(blanks, end + 1);
  if (extra != none) refuse(lines.at(extra), ": there is more after the array of rollouts");
}

}  // namespace

std::size_t string_length(std::string_view text, std::size_t start) {
  std::size_t at = start + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2U : 1U;
  return std::min(at + 1, text.size()) - start;
}

void split_records(std::string_view text, const visitor& visit) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
      text.substr(0, 2).find('\0') != none) {
    refuse("line 1: the file is UTF-16, UTF-32 or binary; save it as UTF-8");
  }
  if (text.starts_with("\x1f\x8b"))
    refuse("line 1: the file is compressed; pipe it through gunzip");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);

  const std::size_t first = text.find_first_not_of(blanks);
  if (first != none && text[first] == '[') {
    split_array(text, first, visit);
  } else {
    split_lines(text, visit);
  }
}

}  // namespace advantages
