// A file's bytes in pieces, so that a wrong or endless file is refused before it fills memory.
#pragma once

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>

#include "input_error.hpp"

namespace advantages {

/// Calls `take(piece)`. Only the last piece is short.
void read_stream(std::FILE* stream, const std::string& name, const auto& take) {
  std::array<char, 65536> buffer{};
  while (stream == nullptr || std::feof(stream) == 0) {
    const std::size_t size =
        stream == nullptr ? 0 : std::fread(buffer.data(), 1, buffer.size(), stream);
    if (stream == nullptr || std::ferror(stream) != 0) {
      refuse("cannot read ", name, ": ", std::generic_category().message(errno));
    }
    take(std::string_view(buffer.data(), size));
  }
}

void read_file(const std::string& path, const auto& take) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rb"),
                                                               std::fclose);
  read_stream(stream.get(), path, take);
}

}  // namespace advantages
