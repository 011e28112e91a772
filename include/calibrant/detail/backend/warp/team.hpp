// A team on the GPU: the 32 lanes of a warp.
#pragma once

#include <calibrant/detail/backend/warp/token_tile.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Warp>
struct warp_team {
  template <class Action>
  CALIBRANT_INLINE void once(const Action& action) const {
    Warp::once(action);
  }

  template <class Action>
  CALIBRANT_INLINE void each(index_t begin, index_t end, const Action& action) const {
    Warp::each([&](int lane) {
      for (index_t i = begin + lane; i < end; i += warp_size) action(i);
    });
  }

  template <class Test, class Mask, class Value>
  [[nodiscard]] CALIBRANT_INLINE index_t count(Test /*test*/, token_stream<const Mask> mask,
                                               token_stream<const Value> values,
                                               segment part) const {
    if (mask.data == nullptr) return 0;
    lanes_of<Warp, int> counts{};
    Warp::each([&](int lane) {
      for (index_t token = part.begin + lane; token < part.end; token += warp_size)
        counts[lane] +=
            Test::concerns(mask.at(part, token)) && Test::holds(values.at(part, token)) ? 1 : 0;
    });
    return reduce_lanes<Warp>(counts, [](int& total, int other) { total += other; });
  }

  template <class Real, class Mask>
  CALIBRANT_INLINE void fill(const token_stream<Real>& output, const token_stream<const Mask>& mask,
                             const segment& part, index_t end, Real value) const {
    each(part.begin, end, [&](index_t token) {
      output.at(part, token) = mask.data == nullptr || mask.at(part, token) != 0 ? value : 0;
    });
  }

  template <class From, class Real>
  CALIBRANT_INLINE void convert(token_stream<const From> from, token_stream<Real> to,
                                segment part) const {
    each(part.begin, part.end,
         [&](index_t token) { to.at(part, token) = static_cast<Real>(from.at(part, token)); });
  }

  template <class T, class Load>
  [[nodiscard]] CALIBRANT_INLINE T merge_range(index_t begin, index_t end, const Load& load) const {
    lanes_of<Warp, T> totals{};
    Warp::each([&](int lane) {
      for (index_t i = begin + lane; i < end; i += warp_size) totals[lane].merge(load(i));
    });
    return reduce_lanes<Warp>(totals, [](T& total, const T& other) { total.merge(other); });
  }

  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_INLINE auto map(const Pass& pass, segment part, const Body& body) const {
    lanes_of<Warp, lane_totals<Body>> totals{};
    Warp::each([&](int lane) {
      const auto run = [&](auto cursor) {
        CALIBRANT_DETAIL_ROLLED
        for (cursor.start(pass, part, lane); cursor.exists(0);) {
          token_tile<decltype(cursor), Body, typename Pass::real> tile;
          tile.evaluate(pass, part, cursor, body, totals[lane]);
          tile.store(pass, part, cursor);
        }
        cursor.report(pass, part, body);
      };
      has_unit_strides(pass) ? run(lane_cursor<Pass, true, 1>{})
                             : run(lane_cursor<Pass, false, 1>{});
    });
    return add_up_lanes<Warp, Body>(totals);
  }

  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_INLINE auto scan(const Pass& pass, segment part, const Body& body,
                                           double incoming) const {
    return has_unit_strides(pass)
               ? scan_by<lane_cursor<Pass, true, -1>>(pass, part, body, incoming)
               : scan_by<lane_cursor<Pass, false, -1>>(pass, part, body, incoming);
  }

 private:
  template <class Cursor, class Pass, class Body>
  CALIBRANT_INLINE static auto scan_by(const Pass& pass, const segment& part, const Body& body,
                                       double incoming) {
    lanes_of<Warp, lane_totals<Body>> totals{};
    lanes_of<Warp, Cursor> cursors{};
    Warp::each([&](int lane) { cursors[lane].start(pass, part, lane); });
    affine_map carry{1, incoming};
    CALIBRANT_DETAIL_ROLLED
    for (auto left = static_cast<int>(part.end - part.begin); left > 0; left += Cursor::step) {
      lanes_of<Warp, token_tile<Cursor, Body, double>> tiles{};
      Warp::each(
          [&](int lane) { tiles[lane].evaluate(pass, part, cursors[lane], body, totals[lane]); });
      unroll<Cursor::depth>([&](int from_end) {
        const int k = Cursor::depth - 1 - from_end;
        lanes_of<Warp, affine_map> maps;
        Warp::each([&](int lane) { maps[lane] = tiles[lane].tokens[k].effect(body); });
        const auto from_right = carry_through(maps, carry);
        Warp::each([&](int lane) { tiles[lane].tokens[k].add_carry(from_right[lane], body); });
      });
      Warp::each([&](int lane) { tiles[lane].store(pass, part, cursors[lane]); });
    }
    Warp::each([&](int lane) { cursors[lane].report(pass, part, body); });
    return scan_result<Body::sum_count>{add_up_lanes<Warp, Body>(totals), carry};
  }

  /// Returns the carry that reaches each lane, and moves `carry` on past lane 0.
  CALIBRANT_INLINE static lanes_of<Warp, double> carry_through(
      const lanes_of<Warp, affine_map>& own, affine_map& carry) {
    const auto after = [](affine_map left, affine_map right) {
      return affine_map{left.decay * right.decay, left.gain + left.decay * right.gain};
    };
    // Composes the maps of all lanes to the right. The last lane's is the identity, so a shuffle
    // past the end is harmless.
    const affine_map nothing{1, 0};
    auto rest = Warp::shuffle_down(own, 1);
    Warp::each([&](int lane) { rest[lane] = lane < warp_size - 1 ? rest[lane] : nothing; });
    for (int steps = 1; steps < warp_size; steps *= 2) {
      const auto later = Warp::shuffle_down(rest, steps);
      Warp::each([&](int lane) { rest[lane] = after(rest[lane], later[lane]); });
    }
    lanes_of<Warp, double> reaching;
    Warp::each([&](int lane) {
      const affine_map arrived = after(rest[lane], carry);
      reaching[lane] = arrived.gain;
      rest[lane] = after(own[lane], arrived);
    });
    carry = Warp::first(rest);
    return reaching;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
