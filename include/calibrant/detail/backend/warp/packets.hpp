// Logits in 16-byte packets, and the one loop in which a lane loads them.
#pragma once

#include <cmath>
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
  } else if constexpr (std::is_same_v<T, bfloat16>) {  // in one instruction for either half
    return bit_cast<float>(i % 2 == 0 ? bytes.words[i / 2] << 16U
                                      : bytes.words[i / 2] & 0xffff0000U);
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

/// A slice as the whole aligned packets in it, and the loose entries around them.
struct packet_split {
  int head;
  int packets;
  int packed;
  int loose;

  /// All is loose unless each slice is contiguous, and has its packets at the same entries.
  template <class T, class... More>
  CALIBRANT_INLINE static packet_split of(logit_slice<T> slice, logit_slice<More>... more) {
    const auto length = static_cast<int>(slice.length);
    const auto to_boundary = [](const void* data) {
      return (0 - reinterpret_cast<std::uintptr_t>(data)) % sizeof(packet);
    };
    const bool alike = ((sizeof(More) == sizeof(T) && more.stride == 1 &&
                         to_boundary(more.data) == to_boundary(slice.data)) &&
                        ...);
    if (slice.stride != 1 || !alike) return {length, 0, 0, length};
    const int head = math::min(static_cast<int>(to_boundary(slice.data) / sizeof(T)), length);
    const int packets = (length - head) / per_packet<T>;
    return {head, packets, packets * per_packet<T>, length - packets * per_packet<T>};
  }
};

/// The entries that a lane takes at once: Depth runs, each a packet or, if Width is 1, a loose
/// entry. Its runs are a warp apart, so that the lanes' loads lie side by side.
template <int Width, int Depth>
struct logit_tile {
  static constexpr int width = Width;
  static constexpr int depth = Depth;
  static constexpr int size = Width * Depth;

  packet_split split;
  int first;

  [[nodiscard]] CALIBRANT_INLINE bool has(int run) const {
    return first + run * warp_size < (Width == 1 ? split.loose : split.packets);
  }

  /// Where a run starts in the slice.
  [[nodiscard]] CALIBRANT_INLINE int position(int run) const {
    const int number = first + run * warp_size;
    if constexpr (Width > 1) return split.head + number * Width;
    return number < split.head ? number : number + split.packed;
  }

  /// The same as an address, which for packets is a constant step from the first run's.
  template <class T>
  [[nodiscard]] CALIBRANT_INLINE T* address(const logit_slice<T>& slice, int run) const {
    if constexpr (Width > 1) return slice.data + position(0) + index_t{run} * warp_size * Width;
    return &slice[position(run)];
  }
};

/// A slice's part of a tile. Runs that are not there are -inf.
template <class Warp, class Tile, class T>
class loaded_tile {
 public:
  CALIBRANT_INLINE loaded_tile(const Tile& tile, const capped_slice<T>& slice)
      : tile_(tile), slice_(slice) {
    unroll<Tile::depth>([&](int run) {
      runs_[run] = pack<stored>([](int /*i*/) { return -math::infinity<float>(); });
      if (!tile.has(run)) return;
      const T* const source = tile.address(slice.logits, run);
      if constexpr (Tile::width > 1) {
        runs_[run] = Warp::load(source);
      } else {
        runs_[run].words[0] = bit_cast<std::uint32_t>(static_cast<float>(*source));
      }
    });
  }

  [[nodiscard]] CALIBRANT_INLINE array<float, Tile::size> capped() const {
    array<float, Tile::size> values;
    unroll<Tile::size>(
        [&](int n) { values[n] = unpack<stored>(runs_[n / Tile::width], n % Tile::width); });
    if (slice_.cap.applies())
      unroll<Tile::depth>([&](int run) { cap(&values[run * Tile::width], tile_.has(run)); });
    const auto left_out = static_cast<int>(slice_.left_out);
    if (left_out >= tile_.position(0) && left_out < tile_.position(Tile::depth)) {
      unroll<Tile::size>([&](int n) {
        if (left_out - tile_.position(n / Tile::width) == n % Tile::width)
          values[n] = -math::infinity<float>();
      });
    }
    return values;
  }

 private:
  using stored = std::conditional_t<Tile::width == 1, float, T>;

  /// A logit of +inf makes its run NaN, since the cap would hide it.
  CALIBRANT_INLINE void cap(float* run, bool present) const {
    float highest = run[0];
    unroll<Tile::width - 1>([&](int i) { highest = fmaxf(highest, run[i + 1]); });
    const float fault = !present                             ? -math::infinity<float>()
                        : highest == math::infinity<float>() ? math::missing<float>()
                                                             : 0;
    if constexpr (Tile::width == 1) {
      *run = slice_.cap(*run) + fault;
    } else {
      const float to_exponent = slice_.cap.gain * static_cast<float>(2 * log2_e);
      unroll<Tile::width>([&](int i) {
        run[i] = fmaf(-2.0F, Warp::reciprocal(1 + Warp::exp2(run[i] * to_exponent)), 1 + fault);
      });
    }
  }

  const Tile& tile_;
  const capped_slice<T>& slice_;
  array<packet, Tile::depth> runs_;
};

/// Calls `visit(tile, values...)` on each of a lane's tiles, with the capped logits of each slice.
/// The split must be that of all the slices.
template <class Warp, class Visit, class T, class... More>
CALIBRANT_INLINE void for_each_tile(int lane, packet_split split, const Visit& visit,
                                    const capped_slice<T>& slice,
                                    const capped_slice<More>&... more) {
  // Loose entries take the slower form of tanh, which a wide cap needs.
  const auto is_wide = [](logit_cap cap) { return cap.applies() && !cap.is_narrow(); };
  const int length = split.packed + split.loose;
  if ((is_wide(slice.cap) || ... || is_wide(more.cap))) split = {length, 0, 0, length};
  const auto sweep = [&]<class Tile>(Tile tile) {
    const auto use = [&](const auto&... loaded) { visit(tile, loaded.capped()...); };
    CALIBRANT_DETAIL_ROLLED
    for (; tile.has(0); tile.first += Tile::depth * warp_size)
      use(loaded_tile<Warp, Tile, T>(tile, slice), loaded_tile<Warp, Tile, More>(tile, more)...);
  };
  // A lane issues four loads before it uses the first.
  constexpr int depth = 4 / (1 + sizeof...(More));
  if constexpr (((sizeof(More) == sizeof(T)) && ...))
    sweep(logit_tile<per_packet<T>, depth>{split, lane});
  sweep(logit_tile<1, depth>{split, lane});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
