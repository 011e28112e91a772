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

[[noreturn]] inline void refuse_to_read(const std::string& name) {
  refuse("cannot read ", name, ": ", std::generic_category().message(errno));
}

/// Calls `take(piece)`. Only the last piece is short.
void read_stream(std::FILE* stream, const std::string& name, const auto& take) {
  std::array<char, 65536> buffer{};
  while (std::feof(stream) == 0) {
    const std::size_t size = std::fread(buffer.data(), 1, buffer.size(), stream);
    if (std::ferror(stream) != 0) refuse_to_read(name);
    take(std::string_view(buffer.data(), size));
  }
}

void read_file(const std::string& path, const auto& take) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rb"),
                                                               std::fclose);
  if (!stream) refuse_to_read(path);
  read_stream(stream.get(), path, take);
}

}  // namespace advantages
