#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include <calibrant/adapt/mdspan.hpp>

#include "adapted.hpp"
#include "catch.hpp"

using namespace calibrant;

namespace {

/// The members of std::mdspan that the adapter uses. The oldest supported compilers lack <mdspan>.
struct small_mdspan {
  using element_type = float;
  using reference = float&;

  float* start;

  static constexpr std::size_t rank() { return 2; }
  static constexpr bool is_always_strided() { return true; }
  static std::size_t extent(std::size_t axis) { return axis == 0 ? 2 : 3; }
  static std::size_t stride(std::size_t axis) { return axis == 0 ? 1 : 4; }
  [[nodiscard]] float* const& data_handle() const { return start; }
};

}  // namespace

TEST_CASE("an mdspan-shaped type is viewed in place") {
  float memory[3][4] = {};
  CHECK(aliases(as_view(small_mdspan{memory[0]}), 2, 3,
                [&](index_t row, index_t column) -> float& { return memory[column][row]; }));
}

TEST_CASE("standard containers need no adapter header") {
  std::vector<int> vector(6);
  const std::array<float, 2> array{};
  CHECK(as_view(std::span(vector).subspan(2)).data() == &vector[2]);
  CHECK(as_view(array).size() == 2);
  CHECK(aliases(reshape(vector, {2, 3}), 2, 3, [&](index_t row, index_t column) -> int& {
    return vector[static_cast<std::size_t>(3 * row + column)];
  }));
}
