// Finds the records in a file's text: JSON Lines, or one JSON array.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace advantages {

/// The length of the string whose opening quote is at `start`, or of the rest if it never closes.
std::size_t string_length(std::string_view text, std::size_t start);

/// Calls `visit(json, place)` for each record. Throws `input_error`.
void split_records(std::string_view text,
                   const std::function<void(std::string_view, std::string)>& visit);

}  // namespace advantages
