// A file's bytes, or an error that names it.
#pragma once

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <system_error>

#include "input_error.hpp"

namespace advantages {

inline std::string read_all(std::FILE* stream, const std::string& name) {
  std::string text;
  std::array<char, 65536> buffer{};
  while (stream != nullptr && std::feof(stream) == 0 && std::ferror(stream) == 0) {
    text.append(buffer.data(), std::fread(buffer.data(), 1, buffer.size(), stream));
  }
  if (stream == nullptr || std::ferror(stream) != 0) {
    refuse("cannot read ", name, ": ", std::generic_category().message(errno));
  }
  return text;
}

inline std::string read_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(path.c_str(), "rb"),
                                                               std::fclose);
  return read_all(stream.get(), path);
}

}  // namespace advantages
