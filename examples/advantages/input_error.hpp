// A fault in what the user gave the program.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace advantages {

class input_error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw input_error(join(parts...));
}

/// Spells out control characters, so that text from a file cannot steer a terminal.
inline std::string printable(std::string_view text) {
  std::string shown;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto code = static_cast<unsigned char>(text[i]);
    const bool upper_control =
        code == 0xc2 && i + 1 < text.size() && static_cast<unsigned char>(text[i + 1]) < 0xa0;
    if (upper_control) code = static_cast<unsigned char>(text[++i]);
    if (code == '\n') {
      shown += "\\n";
    } else if (upper_control || code < 0x20 || code == 0x7f) {
      shown += {'\\', 'x', "0123456789abcdef"[code / 16], "0123456789abcdef"[code % 16]};
    } else {
      shown += text[i];
    }
  }
  return shown;
}

}  // namespace advantages
