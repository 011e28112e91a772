// Seeded randomness without state: the same on every platform, and in any order of evaluation.
#pragma once

#include <cstdint>

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// SplitMix64's finaliser (Steele, Lea and Flood, 2014), a bijection.
CALIBRANT_HOST_DEVICE inline std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

/// Different numbers get different draws, so sorting by them is a shuffle.
CALIBRANT_HOST_DEVICE inline std::uint64_t draw(std::uint64_t seed, index_t number) {
  return scramble(scramble(seed) + (static_cast<std::uint64_t>(number) + 1) * 0x9e3779b97f4a7c15U);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
