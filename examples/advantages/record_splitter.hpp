// Finds the records in a file's text as it arrives: JSON Lines, or one JSON array.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "json_scanner.hpp"

namespace advantages {

/// Holds one record at a time. Its functions throw `input_error`.
class record_splitter {
 public:
  /// Takes a record's JSON, and its place in the file.
  using visitor = std::function<void(std::string_view, std::string)>;

  explicit record_splitter(visitor visit) : visit_(std::move(visit)) {}

  /// The first piece must hold the file's first three bytes, if it has so many.
  void feed(std::string_view piece);
  void finish();

 private:
  enum class mode { unread, undecided, lines, array, closed };

  void take(char byte);
  void keep(char byte);
  void end_record();
  [[nodiscard]] std::string place() const;

  visitor visit_;
  mode mode_ = mode::unread;
  json_scanner scanner_;
  std::string record_;
  long records_ = 0;
  long line_ = 1;
  long record_line_ = 1;
  char previous_ = 0;
};

}  // namespace advantages
