#include "record_splitter.hpp"

#include "input_error.hpp"
#include "limits.hpp"

namespace advantages {
namespace {

std::string_view without_byte_order_mark(std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff") ||
      start.substr(0, 2).find('\0') != std::string_view::npos) {
    refuse("line 1: the file is UTF-16, UTF-32 or binary; save it as UTF-8");
  }
  if (start.starts_with("\x1f\x8b"))
    refuse("line 1: the file is compressed; pipe it through gunzip");
  return start.substr(start.starts_with("\xef\xbb\xbf") ? 3 : 0);
}

}  // namespace

void record_splitter::feed(std::string_view piece) {
  if (mode_ == mode::unread) {
    piece = without_byte_order_mark(piece);
    mode_ = mode::undecided;
  }
  for (const char byte : piece) {
    take(byte);
    if (byte == '\r' || (byte == '\n' && previous_ != '\r')) ++line_;
    previous_ = byte;
  }
}

void record_splitter::finish() {
  if (!record_.empty()) end_record();
  if (mode_ == mode::array)
    refuse("line ", line_, ": the array never closes; is the file cut short?");
}

void record_splitter::take(char byte) {
  const bool ends_line = byte == '\n' || byte == '\r';
  if (record_.empty()) {
    if (ends_line || byte == ' ' || byte == '\t') return;
    if (mode_ == mode::closed)
      refuse("line ", line_, ": there is more after the array of rollouts");
    record_line_ = line_;
    if (mode_ == mode::undecided) {
      mode_ = byte == '[' ? mode::array : mode::lines;
      if (mode_ == mode::array) return;
    }
  }
  if (mode_ == mode::lines) return ends_line ? end_record() : keep(byte);
  if (scanner_.in_string() || scanner_.depth() != 0 || (byte != ',' && byte != ']'))
    return keep(byte);
  const bool empty_array = byte == ']' && records_ == 0 && record_.empty();
  if (!empty_array) end_record();
  if (byte == ']') mode_ = mode::closed;
}

void record_splitter::keep(char byte) {
  if (record_.size() == limits::line_bytes)
    refuse(place(), ": is longer than the limit of ", limits::line_bytes >> 20U, " MiB");
  scanner_.take(byte);
  if (scanner_.depth() > limits::nesting)
    refuse(place(), ": is nested deeper than the limit of ", limits::nesting);
  record_ += byte;
}

void record_splitter::end_record() {
  visit_(record_, place());
  record_.clear();
  scanner_ = {};
  ++records_;
}

std::string record_splitter::place() const {
  const std::string line = "line " + std::to_string(record_line_);
  return mode_ == mode::array ? line + ", rollout " + std::to_string(records_ + 1) : line;
}

}  // namespace advantages
