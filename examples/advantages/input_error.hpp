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

/// For a file's own text within a message. It cuts between characters.
inline std::string shortened(std::string_view text, std::size_t most = 80) {
  if (text.size() <= most) return std::string(text);
  while (most > 0 && (static_cast<unsigned char>(text[most]) & 0xc0U) == 0x80) --most;
  return std::string(text.substr(0, most)) + "...";
}

}  // namespace advantages
