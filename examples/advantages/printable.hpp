// Keeps text from a file from steering a terminal.
#pragma once

#include <algorithm>
#include <bit>
#include <sstream>
#include <string>
#include <string_view>

namespace advantages {

struct character {
  unsigned code;
  /// 0 for a byte that starts no UTF-8 character.
  std::size_t bytes;
};

inline character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  const auto bytes = static_cast<std::size_t>(std::countl_one(lead));
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return {lead, 0};
  unsigned code = lead & (0x7fU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((static_cast<unsigned char>(next) & 0xc0U) != 0x80) return {lead, 0};
    code = code << 6U | (static_cast<unsigned char>(next) & 0x3fU);
  }
  return {code, bytes};
}

/// Spells out control characters, those that reorder or break lines, and stray bytes.
inline std::string printable(std::string_view text) {
  std::ostringstream shown;
  shown << std::hex;
  while (!text.empty()) {
    const auto [code, bytes] = first_character(text);
    if (code == '\n') {
      shown << "\\n";
    } else if (bytes == 0 || code < 0x20 || (code >= 0x7f && code < 0xa0)) {
      shown << "\\x" << code / 16 << code % 16;
    } else if ((code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069)) {
      shown << "\\u" << code;
    } else {
      shown << text.substr(0, bytes);
    }
    text.remove_prefix(std::max<std::size_t>(bytes, 1));
  }
  return shown.str();
}

}  // namespace advantages
