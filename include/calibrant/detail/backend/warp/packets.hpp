// Logits in 16-byte packets.
#pragma once

#include <cstdint>

#include <calibrant/detail/backend/warp/lanes.hpp>
#include <calibrant/detail/logits/slice.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class T>
inline constexpr int per_packet = sizeof(packet) / sizeof(T);

template <class T>
CALIBRANT_INLINE float unpack(const packet& bytes, int i) {
  if constexpr (sizeof(T) == 4) {
    return bit_cast<float>(bytes.words[i]);
  } else {
    T narrow;
    narrow.bits = static_cast<std::uint16_t>(bytes.words[i / 2] >> (i % 2 * 16));
    return static_cast<float>(narrow);
  }
}

/// The packet of `value(0)`, `value(1)` and so on.
template <class T, class Value>
CALIBRANT_INLINE packet pack(const Value& value) {
  packet bytes;
  unroll<4>([&](int i) {
    if constexpr (sizeof(T) == 4) {
      bytes.words[i] = bit_cast<std::uint32_t>(value(i));
    } else {
      bytes.words[i] = T(value(2 * i)).bits | std::uint32_t{T(value(2 * i + 1)).bits} << 16U;
    }
  });
  return bytes;
}

/// The packet with -inf at one place.
template <class T>
CALIBRANT_INLINE packet without_entry(const packet& bytes, int place) {
  return pack<T>(
      [&](int i) { return i == place ? -math::infinity<float>() : unpack<T>(bytes, i); });
}

/// A slice as the whole aligned packets in it, and the loose entries around them.
/// A strided slice is all loose.
struct packet_split {
  index_t head;
  index_t packets;
  index_t packed;
  index_t loose;

  template <class T>
  CALIBRANT_INLINE static packet_split of(logit_slice<T> slice, bool may_pack = true) {
    if (slice.stride != 1 || !may_pack) return {slice.length, 0, 0, slice.length};
    const auto to_boundary = (0 - reinterpret_cast<std::uintptr_t>(slice.data)) % sizeof(packet);
    const index_t head = math::min(static_cast<index_t>(to_boundary / sizeof(T)), slice.length);
    const index_t packets = (slice.length - head) / per_packet<T>;
    return {head, packets, packets * per_packet<T>, slice.length - packets * per_packet<T>};
  }

  /// Where loose entry i lies in the slice.
  [[nodiscard]] CALIBRANT_INLINE index_t position(index_t i) const {
    return i < head ? i : i + packed;
  }
};

/// How many loads a lane issues before it uses the first.
inline constexpr int packet_depth = 4;

/// Packets `first`, `first + 32` and so on. Those past the end are all -inf.
template <class Warp, class T>
CALIBRANT_INLINE array<packet, packet_depth> load_packets(logit_slice<const T> logits,
                                                          const packet_split& split,
                                                          index_t first) {
  array<packet, packet_depth> loaded;
  unroll<packet_depth>([&](int k) {
    const index_t number = first + index_t{k} * warp_size;
    loaded[k] = number < split.packets
                    ? Warp::load(logits.data + split.head + number * per_packet<T>)
                    : pack<T>([](int /*i*/) { return -math::infinity<float>(); });
  });
  return loaded;
}

/// Loads loose entries in the same way, and skips the one at `left_out`.
template <class T>
CALIBRANT_INLINE array<float, packet_depth> load_loose(logit_slice<const T> logits,
                                                       const packet_split& split, index_t first,
                                                       index_t left_out = -1) {
  array<float, packet_depth> loaded;
  unroll<packet_depth>([&](int k) {
    const index_t number = first + index_t{k} * warp_size;
    loaded[k] = number < split.loose && split.position(number) != left_out
                    ? static_cast<float>(logits[split.position(number)])
                    : -math::infinity<float>();
  });
  return loaded;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
