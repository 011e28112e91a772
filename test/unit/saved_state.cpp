// Saved state: exact on the way back, and refused if it is damaged, cut, newer or impossible.
#include <calibrant/filter/spread.hpp>
#include <calibrant/fit/calibration_set.hpp>
#include <calibrant/saved_state.hpp>

#include "catch.hpp"

using namespace calibrant;

namespace {

constexpr filter::spread_state spread{12, 0.1, 7, 1.0 / 3, 4};

}  // namespace

TEST_CASE("state comes back exactly, and only as its own type") {
  CHECK(load<filter::spread_state>(save(spread)) == spread);
  CHECK(saved_kind(save(spread)) == "spread_state");
  CHECK_THROWS_WITH(load<fit::calibration_set>(save(spread)),
                    "the saved state is a spread_state, not a calibration_set");
}

TEST_CASE("every cut, every changed bit and any addition is refused") {
  const std::string whole = save(spread);
  for (std::size_t at = 0; at < whole.size(); ++at) {
    CHECK_THROWS_WITH(load<filter::spread_state>(whole.substr(0, at)),
                      StartsWith("the saved state is truncated"));
    for (unsigned bit = 0; bit < 8; ++bit) {
      std::string changed = whole;
      changed[at] = static_cast<char>(changed[at] ^ (1 << bit));
      CHECK_THROWS_AS(load<filter::spread_state>(changed), error);
    }
  }
  CHECK_THROWS_WITH(saved_kind(whole + '\n'),
                    StartsWith("the saved state ends after 92 of these 93"));
  CHECK_THROWS_WITH(saved_kind("{}"), "this is not state saved by Calibrant");
  CHECK_THROWS_WITH(saved_kind(std::string(whole).replace(8, 1, "\2")),
                    StartsWith("the saved state has format version 2, newer"));
}

TEST_CASE("impossible values are refused, even under a good checksum") {
  CHECK_THROWS_WITH(load<filter::spread_state>(save(filter::spread_state{.average = -1})),
                    StartsWith("the saved spread_state is not valid: a spread or count is -1"));
  using numbers = std::vector<double>;
  using rows = std::vector<int>;
  const auto load_set = [](const auto&... members) {
    detail::state_writer out;
    out(0.0, 1.0, 0, 0.05, 2, members...);
    return load<fit::calibration_set>(detail::seal_state("calibration_set", out.bytes));
  };
  const std::string invalid = "the saved calibration_set is not valid: ";
  CHECK(load_set(numbers{1, 2}, rows{1, 0}, numbers{3, 4}).weights() == numbers{3, 4});
  CHECK_THROWS_WITH(load_set(numbers{2, 1}, rows{1, 0}, numbers{3, 4}),
                    invalid + "the scores are not sorted");
  CHECK_THROWS_WITH(load_set(numbers{1, 2}, rows{2, 0}, numbers{3, 4}),
                    invalid + "a score belongs to no rollout");
  CHECK_THROWS_WITH(load_set(numbers{1, 2}, rows{1, 0}, numbers{3}),
                    StartsWith(invalid + "weights has 1"));
  CHECK_THROWS_WITH(load_set(index_t{1} << 60), StartsWith(invalid + "a list is longer"));
}
