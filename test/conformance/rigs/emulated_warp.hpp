// A warp as 32 array elements, which take their turns one after another.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include <calibrant/detail/backend/warp/softmax.hpp>

namespace conformance {

struct emulated_warp {
  static constexpr int size = calibrant::detail::warp_size;
  using packet = calibrant::detail::packet;

  /// A GPU promises no order among lanes or warps, so results must not depend on this.
  static inline bool backwards = false;

  template <class T>
  using lanes = calibrant::detail::array<T, size>;

  template <class Action>
  static void each(const Action& action) {
    for (int turn = 0; turn < size; ++turn) action(backwards ? size - 1 - turn : turn);
  }

  template <class Action>
  static void once(const Action& action) {
    action();
  }

  template <class T>
  static lanes<T> shuffle_down(lanes<T> values, int steps) {
    for (int lane = 0; lane < size; ++lane) values[lane] = values[std::min(lane + steps, size - 1)];
    return values;
  }

  template <class T>
  static T first(const lanes<T>& values) {
    return values[0];
  }

  static packet load(const void* address) {
    packet bytes;
    std::memcpy(&bytes, aligned(address), sizeof bytes);
    return bytes;
  }

  static void store(void* address, const packet& bytes) {
    std::memcpy(aligned(address), &bytes, sizeof bytes);
  }

  /// As wrong as the hardware's may be: 2 ulp, in one direction, wherever it is not exact.
  static float exp2(float exponent) {
    if (exponent < -126) return 0;
    const float error = backwards ? 0x1p-22F : -0x1p-22F;
    return std::exp2(exponent) * (exponent == 0 ? 1 : 1 + error);
  }

  static float log2(float value) { return std::log2(value) + (backwards ? 0x1p-22F : -0x1p-22F); }

  static float reciprocal(float value) {
    return 1 / value * (backwards ? 1 + 0x1p-23F : 1 - 0x1p-24F);
  }

 private:
  template <class Pointer>
  static Pointer aligned(Pointer address) {
    if (reinterpret_cast<std::uintptr_t>(address) % sizeof(packet) != 0) std::abort();
    return address;
  }
};

}  // namespace conformance
