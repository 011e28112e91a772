// What the program refuses, so that no file can exhaust memory or time.
// docs/reference/files.md lists them.
#pragma once

#include <cstddef>

namespace advantages::limits {

inline constexpr std::size_t line_bytes = 128U << 20U;
inline constexpr std::size_t fields = 10'000;
inline constexpr long nesting = 1000;
/// For the recipes that compare a group's rollouts in pairs.
inline constexpr std::size_t paired_group = 65'536;
inline constexpr std::size_t header_bytes = 4U << 20U;

}  // namespace advantages::limits
