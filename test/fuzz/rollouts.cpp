// Rollout files. The first byte picks a recipe, and the second how the text arrives in pieces.
#include <cmath>
#include <cstdint>

#include "advantages/input_error.hpp"
#include "advantages/recipe.hpp"
#include "require.hpp"

using namespace advantages;

namespace {

void check_advantages(const answer::values& values, std::size_t rows) {
  const auto* const packed = std::get_if<lists<double>>(&values);
  const auto& numbers = packed != nullptr ? packed->values : std::get<std::vector<double>>(values);
  require((packed != nullptr ? packed->offsets.size() - 1 : numbers.size()) == rows,
          "one result a line");
  for (const double value : numbers) require(std::isfinite(value), "advantages are finite");
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  if (size < 2) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data) + 2, size - 2);
  const std::size_t piece = 3 + std::size_t{data[1]};
  const rollout_file file("input", [&](const rollout_file::reader& take) {
    for (std::size_t at = 0; at < text.size(); at += piece) take(text.substr(at, piece));
  });
  const answer computed = run(make_job(all_recipes()[data[0] % all_recipes().size()], file, {}));
  for (const auto& [name, values] : computed.fields) {
    if (std::string_view(name) == "advantage") check_advantages(values, file.size());
  }
  return 0;
} catch (const input_error&) {
  return 0;
} catch (const calibrant::error&) {
  return 0;
}
