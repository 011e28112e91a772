// One lane's share of a segment, a tile at a time: every 32nd token, so that accesses coalesce.
#pragma once

#include <calibrant/detail/backend/warp/lanes.hpp>
#include <calibrant/detail/engine/token_pass.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// A lane's running sums.
template <class Body>
struct lane_totals {
  array<typename Body::sum_type, Body::sum_count> sums{};
  array<int, Body::sum_count> counts{};
};

template <class Warp, class Body>
CALIBRANT_INLINE array<double, Body::sum_count> add_up_lanes(
    const lanes_of<Warp, lane_totals<Body>>& totals) {
  array<double, Body::sum_count> whole{};
  unroll<Body::sum_count>([&](int i) {
    lanes_of<Warp, double> parts;
    Warp::each([&](int lane) {
      parts[lane] = static_cast<double>(totals[lane].sums[i]) + totals[lane].counts[i];
    });
    whole[i] = reduce_lanes<Warp>(parts, [](double& sum, double other) { sum += other; });
  });
  return whole;
}

template <class Pass>
CALIBRANT_INLINE bool has_unit_strides(const Pass& pass) {
  const auto fits = [](const auto& column) { return column.data == nullptr || column.stride == 1; };
  bool unit = fits(pass.mask);
  unroll<Pass::input_count>([&](int i) { unit = unit && fits(pass.inputs[i]); });
  unroll<Pass::output_count>([&](int i) { unit = unit && fits(pass.outputs[i]); });
  return unit;
}

/// Moves by tiles, to the right (1) or the left (-1). With Unit strides a column needs one address
/// for a whole tile. Other strides are rare, and get little code.
template <class Pass, bool Unit, int Direction>
struct lane_cursor {
  using real = typename Pass::real;
  /// The tokens in a tile. Four of each of six columns of doubles would spill registers.
  static constexpr int depth = !Unit ? 1 : sizeof(real) == 8 && Pass::input_count > 5 ? 2 : 4;
  static constexpr int step = Direction * depth * warp_size;

  /// Counted from the segment's start. No segment is too long for an int.
  int first = 0;
  int length = 0;
  /// The coming tile, so that loads are under way during the arithmetic. The mask is another tile
  /// ahead, so that they need not wait for it.
  array<bool, depth> active{};
  array<array<real, Pass::input_count>, depth> inputs{};
  array<decltype(+typename Pass::mask_type{}), depth> mask{};
  /// The loop only notes a fault, since the code that reports it would take the loop's registers.
  int first_bad_output = 0;
  int withheld_tiles = 0;

  CALIBRANT_INLINE void start(const Pass& pass, const segment& part, int lane) {
    first_bad_output = length = static_cast<int>(part.end - part.begin);
    first = lane + (Direction > 0 ? 0 : (length - 1) / step * step);
    load_mask(pass, part, 0);
    load(pass, part, 0);
  }

  [[nodiscard]] CALIBRANT_INLINE int position(int k) const { return first + k * warp_size; }
  [[nodiscard]] CALIBRANT_INLINE bool exists(int k) const {
    return static_cast<unsigned>(position(k)) < static_cast<unsigned>(length);
  }

  template <class T>
  CALIBRANT_INLINE T& at(token_stream<T> column, const segment& part, int k) const {
    if constexpr (Unit) column.stride = 1;
    return column.at(part, part.begin + first + index_t{k} * warp_size);
  }

  CALIBRANT_INLINE void load_mask(const Pass& pass, const segment& part, int from) {
    unroll<depth>([&](int k) {
      mask[k] = exists(from + k);
      if (exists(from + k) && pass.mask.data != nullptr) mask[k] = at(pass.mask, part, from + k);
    });
  }

  CALIBRANT_INLINE void load(const Pass& pass, const segment& part, int from) {
    unroll<depth>([&](int k) {
      active[k] = mask[k] != 0;
      unroll<Pass::input_count>(
          [&](int i) { inputs[k][i] = active[k] ? at(pass.inputs[i], part, from + k) : 0; });
    });
    load_mask(pass, part, from + Direction * depth);
  }

  /// Call this after the last tile. A withheld tile was not stored, so its inputs are intact.
  template <class Body>
  CALIBRANT_INLINE void report(const Pass& pass, const segment& part, const Body& body) const {
    const int from = Direction > 0 ? -withheld_tiles * depth : depth;
    CALIBRANT_DETAIL_ROLLED
    for (int k = from; k < from + withheld_tiles * depth; ++k) {
      if (exists(k)) pass.report_flags(part, part.begin + position(k), body);
    }
    if (first_bad_output < length) pass.report_output(part, part.begin + first_bad_output);
  }
};

/// Value is the type in which the body's outputs wait to be stored.
template <class Cursor, class Body, class Value>
struct token_tile {
  using real = typename Cursor::real;
  using sum_type = typename Body::sum_type;

  /// A token, and the body's sink for it. A masked one runs too, to spare the loop a branch.
  struct token {
    lane_totals<Body>* totals = nullptr;
    index_t number = 0;
    bool active = false;
    bool flagged = false;
    bool restarts = false;
    double gain = 0;
    double factor = 0;
    double share = 0;
    array<Value, Body::output_count> outputs{};

    CALIBRANT_INLINE void flag_input(int /*i*/, bool bad) { flagged = math::either(flagged, bad); }
    CALIBRANT_INLINE void flag_rule(int i, bool broken) { flag_input(i, broken); }
    CALIBRANT_INLINE void count(int i, bool yes) { totals->counts[i] += math::both(active, yes); }
    CALIBRANT_INLINE void add(int i, sum_type value) { totals->sums[i] += active ? value : 0; }
    CALIBRANT_INLINE void write(int i, Value value) { outputs[i] = value; }
    CALIBRANT_INLINE void pass_left(double value) { gain = value; }
    CALIBRANT_INLINE void scale_carry(double value) { factor = value; }
    CALIBRANT_INLINE void scale_output(double value) { share = value; }
    [[nodiscard]] CALIBRANT_INLINE bool is_token(index_t other) const { return number == other; }
    CALIBRANT_INLINE void restart(bool yes) { restarts = math::either(restarts, yes); }

    /// The map that this token applies to a scan's carry.
    [[nodiscard]] CALIBRANT_INLINE affine_map effect(const Body& body) const {
      return {active ? taken<Body::varies>(factor, body.decay()) : 1, active ? gain : 0};
    }

    CALIBRANT_INLINE void add_carry(double carry, const Body& body) {
      unroll<Body::output_count>([&](int i) {
        outputs[i] += i == 0 ? taken<Body::scales_output>(share, carry) : outputs[0];
      });
      if constexpr (Body::observes_output) body.observe(outputs[0], *this);
    }

    template <bool Scaled>
    [[nodiscard]] CALIBRANT_INLINE double taken(double scale, double carry) const {
      if (Body::restarts && restarts) return 0;
      return Scaled ? scale * carry : carry;
    }
  };

  array<token, Cursor::depth> tokens{};

  template <class Pass>
  CALIBRANT_INLINE void evaluate(const Pass& pass, const segment& part, Cursor& cursor,
                                 const Body& body, lane_totals<Body>& totals) {
    const auto inputs = cursor.inputs;
    unroll<Cursor::depth>([&](int k) {
      tokens[k] = {&totals, part.begin + cursor.position(k), cursor.active[k]};
    });
    cursor.load(pass, part, Cursor::step / warp_size);
    unroll<Cursor::depth>([&](int k) { body(inputs[k], tokens[k]); });
  }

  /// Stores the tile and advances the cursor. Once a token is flagged, later outputs are withheld,
  /// since they may overwrite the inputs. They count as bad, so that the call is sure to fail.
  template <class Pass>
  CALIBRANT_INLINE void store(const Pass& pass, const segment& part, Cursor& cursor) const {
    bool withheld = cursor.withheld_tiles > 0;
    unroll<Cursor::depth>([&](int k) {
      withheld = math::either(withheld, math::both(tokens[k].active, tokens[k].flagged));
    });
    unroll<Body::output_count>([&](int i) {
      array<real, Cursor::depth> values;
      unroll<Cursor::depth>([&](int k) {
        values[k] = tokens[k].active ? static_cast<real>(tokens[k].outputs[i]) : 0;
        if (math::either(withheld, is_bad_output<Body>(values[k])))
          cursor.first_bad_output = math::min(cursor.first_bad_output, cursor.position(k));
      });
      if (withheld || pass.outputs[i].data == nullptr || !cursor.exists(0)) return;
      unroll<Cursor::depth>([&](int k) {
        if (k == 0 || cursor.exists(k)) cursor.at(pass.outputs[i], part, k) = values[k];
      });
    });
    cursor.withheld_tiles += withheld;
    cursor.first += Cursor::step;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
