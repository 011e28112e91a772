// A team on the GPU: the 32 lanes of a warp.
#pragma once

#include <calibrant/detail/backend/warp/token_tile.hpp>

namespace calibrant::detail {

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

  template <class Real, class Mask>
  CALIBRANT_INLINE void fill(const token_stream<Real>& output, const token_stream<const Mask>& mask,
                             const segment& part, index_t end, Real value) const {
    each(part.begin, end, [&](index_t token) {
      output.at(part, token) = mask.data == nullptr || mask.at(part, token) != 0 ? value : 0;
    });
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
      unsigned active = active_bits(pass, part, part.begin + lane);
      for (index_t first = part.begin + lane; first < part.end; first += tile_length) {
        token_tile<Pass, Body, typename Pass::real> tile{first, active};
        // A tile early, so that no load waits for its mask.
        active = active_bits(pass, part, first + tile_length);
        tile.evaluate(pass, part, body, totals[lane]);
        tile.store(pass, part, body);
      }
    });
    return add_up_lanes<Warp, Body>(totals);
  }

  template <class Pass, class Body>
  [[nodiscard]] CALIBRANT_INLINE auto scan(const Pass& pass, segment part, const Body& body,
                                           double incoming) const {
    lanes_of<Warp, lane_totals<Body>> totals{};
    affine_map carry{1, incoming};
    for (index_t number = divide_up(part.end - part.begin, tile_length) - 1; number >= 0;
         --number) {
      lanes_of<Warp, token_tile<Pass, Body, double>> tiles{};
      Warp::each([&](int lane) {
        tiles[lane].first = part.begin + number * tile_length + lane;
        tiles[lane].active = active_bits(pass, part, tiles[lane].first);
        tiles[lane].evaluate(pass, part, body, totals[lane]);
      });
      unroll<tile_depth>([&](int from_end) {
        const int k = tile_depth - 1 - from_end;
        lanes_of<Warp, affine_map> maps;
        Warp::each([&](int lane) {
          maps[lane] = {tiles[lane].decay(k, body), tiles[lane].gains[k]};
        });
        const auto from_right = carry_through(maps, carry);
        Warp::each(
            [&](int lane) { tiles[lane].add_carry(k, from_right[lane], body, totals[lane]); });
      });
      Warp::each([&](int lane) { tiles[lane].store(pass, part, body); });
    }
    return scan_result<Body::sum_count>{add_up_lanes<Warp, Body>(totals), carry};
  }

 private:
  /// Returns the carry that reaches each lane, and moves `carry` on past lane 0.
  CALIBRANT_INLINE static lanes_of<Warp, double> carry_through(lanes_of<Warp, affine_map> maps,
                                                               affine_map& carry) {
    for (int steps = 1; steps < warp_size; steps *= 2) {
      const auto later = Warp::shuffle_down(maps, steps);
      Warp::each([&](int lane) {
        if (lane + steps >= warp_size) return;
        const affine_map own = maps[lane];
        maps[lane] = {own.decay * later[lane].decay, own.gain + own.decay * later[lane].gain};
      });
    }
    lanes_of<Warp, double> leaving;
    lanes_of<Warp, double> decays;
    Warp::each([&](int lane) {
      leaving[lane] = maps[lane].gain + maps[lane].decay * carry.gain;
      decays[lane] = maps[lane].decay;
    });
    auto reaching = Warp::shuffle_down(leaving, 1);
    Warp::each([&](int lane) {
      if (lane == warp_size - 1) reaching[lane] = carry.gain;
    });
    carry = {carry.decay * Warp::first(decays), Warp::first(leaving)};
    return reaching;
  }
};

}  // namespace calibrant::detail
