// The half floats, the vectorisable exponential, mergeable moments and the order of spans.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <vector>

#include <calibrant/concepts/loss.hpp>
#include <calibrant/core/half.hpp>
#include <calibrant/core/moments.hpp>
#include <calibrant/core/span.hpp>
#include <calibrant/detail/backend/cpu/block_recurrence.hpp>

#include "catch.hpp"

using namespace calibrant;

namespace {

/// The format's definition, for a positive finite pattern or the one after the largest.
double value_of(unsigned bits, unsigned fraction_bits, int bias) {
  const int exponent = static_cast<int>(bits >> fraction_bits);
  const double fraction =
      std::ldexp(bits & ((1U << fraction_bits) - 1), -static_cast<int>(fraction_bits));
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

template <class Half>
int conversion_faults(unsigned fraction_bits, int bias, unsigned infinity) {
  int faults = 0;
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const double exact = value_of(bits, fraction_bits, bias);
    const auto tie = static_cast<float>((exact + value_of(bits + 1, fraction_bits, bias)) / 2);
    faults += static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits))) != exact;
    faults += Half(static_cast<float>(-exact)).bits != (bits | 0x8000U);
    faults += Half(std::nextafter(tie, 0.0F)).bits != bits;
    faults += Half(tie).bits != bits + bits % 2;
    faults += Half(std::nextafter(tie, HUGE_VALF)).bits != bits + 1;
  }
  faults += static_cast<float>(Half(-HUGE_VALF)) != -HUGE_VALF;
  faults += !std::isnan(static_cast<float>(Half(std::bit_cast<float>(0x7f800001U))));
  return faults;
}

moments moments_of(std::initializer_list<double> values) {
  moments total;
  for (const double value : values) total.add(value);
  return total;
}

}  // namespace

TEST_CASE("every half float converts exactly, and every tie rounds to even") {
  CHECK(conversion_faults<float16>(10, 15, 0x7c00) == 0);
  CHECK(conversion_faults<bfloat16>(7, 127, 0x7f80) == 0);
}

TEST_CASE("exp is within 2 ulp over the whole range of float") {
  std::int64_t worst = 0;
  for (std::uint64_t bits = 0; bits <= 0xffffffffU; bits += 4099) {
    const auto x = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (std::isnan(x)) continue;
    const auto exact = static_cast<float>(std::exp(static_cast<double>(x)));
    worst = std::max(worst, std::abs(std::int64_t{std::bit_cast<std::int32_t>(math::exp(x))} -
                                     std::bit_cast<std::int32_t>(exact)));
  }
  CHECK(worst <= 2);
  CHECK(math::exp(0.0F) == 1);
  CHECK(math::exp(-HUGE_VALF) == 0);
  CHECK(math::exp(HUGE_VALF) == HUGE_VALF);
  CHECK(std::isnan(math::exp(NAN)));
  CHECK(std::isnan(math::exp(-NAN)));
}

TEST_CASE("a ratio is within 2 ulp of its exponential, down to the subnormals") {
  std::int64_t worst = 0;
  for (std::uint64_t bits = 0; bits <= 0xffffffffU; bits += 4099) {
    const auto x = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (!(x <= 40)) continue;
    const auto exact = static_cast<float>(std::exp(static_cast<double>(x)));
    const float found = objective::ratio_from(x).slope;
    worst = std::max(worst, std::abs(std::int64_t{std::bit_cast<std::int32_t>(found)} -
                                     std::bit_cast<std::int32_t>(exact)));
  }
  CHECK(worst <= 2);
  CHECK(objective::ratio_from(0.0F).value == 1);
  CHECK(std::isnan(objective::ratio_from(NAN).slope));
}

TEST_CASE("the exponential for weights is within 2e-7, and never leaves 0 to 1") {
  double worst = 0;
  bool in_range = true;
  for (std::uint64_t bits = 0; bits <= 0xffffffffU; bits += 1021) {
    const auto x = std::bit_cast<float>(static_cast<std::uint32_t>(bits));
    if (std::isnan(x)) continue;
    const double weight = math::exp_of_minus(x);
    worst = std::max(worst, std::abs(weight - std::exp(-std::max<double>(x, 0))));
    in_range = in_range && weight >= 0 && weight <= 1;
  }
  CHECK(worst <= 2e-7);
  CHECK(in_range);
}

TEST_CASE("moments merge across ranks, one of them empty") {
  moments total = moments_of({1, 2});
  total.merge(moments_of({}));
  total.merge(moments_of({3, 10}));
  CHECK(total.count == 4);
  CHECK(total.mean == 4);
  CHECK_THAT(total.sample_variance(), WithinULP(50.0 / 3, 2));
  CHECK_THAT((10 - total.mean) / std::sqrt(total.sample_variance() + 1e-8),
             WithinAbs(1.469694, 1e-6));
}

TEST_CASE("the exponential for probabilities is within 2 ulp in double") {
  double worst = 0;
  for (int step = 0; step < 200'000; ++step) {
    const double value = step * 0.00373;
    const double wanted = std::exp(-value);
    const double ulp = std::nextafter(wanted, 2) - wanted;
    worst = std::max(worst, std::abs(calibrant::math::exp_of_minus(value) - wanted) / ulp);
  }
  CHECK(worst <= 2);
  CHECK(calibrant::math::exp_of_minus(-1.0) == 1);
  CHECK(calibrant::math::exp_of_minus(calibrant::math::infinity()) == 0);
}

TEST_CASE("a float's exponential in double is within 3e-13") {
  double worst = 0;
  for (int step = 0; step < 200'000; ++step) {
    const float value = static_cast<float>(step) * 0.00354F;
    const double got = calibrant::math::wide_exp_of_minus(value);
    worst = std::max(worst, std::abs(got / std::exp(-double{value}) - 1));
  }
  CHECK(worst <= 3e-13);
  CHECK(calibrant::math::wide_exp_of_minus(-1.0F) == 1);
  CHECK(calibrant::math::wide_exp_of_minus(calibrant::math::infinity<float>()) == 0);
  CHECK(std::isnan(calibrant::math::wide_exp_of_minus(calibrant::math::missing<float>())));
}

TEST_CASE("a block's carries overflow only where the plain recurrence does") {
  using namespace calibrant::detail;
  const auto leaving = [](std::initializer_list<double> gains, int restart) {
    block_steps steps{};
    std::ranges::copy(gains, steps.gains.items);
    steps.restarts[restart] = -1;
    return block_recurrence(1, 32).solve<false, true>(steps, all_lanes{}, 0).gain;
  };
  CHECK(leaving({1e308, 1e308, -1e308}, 63) == 1e308);
  CHECK(leaving({1, 2, calibrant::math::infinity()}, 1) == 3);
}

TEST_CASE("sorting, quantiles and subgroups of spans agree with a sorted copy") {
  for (std::size_t size = 0; size < 40; ++size) {
    std::vector<double> keys(size);
    for (std::size_t i = 0; i < size; ++i)
      keys[i] = static_cast<double>(i * 7919 % 23 % (1 + size / 2));
    std::vector<double> sorted = keys;
    std::ranges::sort(sorted);
    const auto count = static_cast<index_t>(size);

    std::vector<double> work = keys;
    math::sort(span_of<double>(work.data(), count));
    CHECK(work == sorted);
    for (std::size_t rank = 0; rank + 1 < size; ++rank) {
      work = keys;
      const double share = (static_cast<double>(rank) + 0.25) / static_cast<double>(size - 1);
      const double wanted = 0.75 * sorted[rank] + 0.25 * sorted[rank + 1];
      CHECK(std::abs(math::quantile({work.data(), count}, share) - wanted) < 1e-12);
    }

    std::map<double, std::vector<index_t>> wanted;
    for (std::size_t i = 0; i < size; ++i) wanted[keys[i]].push_back(static_cast<index_t>(i));
    std::map<double, std::vector<index_t>> found;
    std::vector<index_t> order(size);
    for_each_subgroup({keys.data(), count}, {order.data(), count},
                      [&](span_of<const index_t> places) {
                        found[keys.begin()[places[0]]].assign(places.begin(), places.end());
                      });
    CHECK(found == wanted);
  }
  CHECK(std::isnan(math::median({})));
}

TEST_CASE("a missing value sorts last, and counts in no quantile") {
  for (index_t place = 0; place < 5; ++place) {
    std::vector<double> values{3, 1, 8, 0};
    values.insert(values.begin() + place, math::missing());
    CHECK(math::median({std::vector(values).data(), 5}) == 2);
    math::sort(span_of<double>(values.data(), 5));
    CHECK(std::vector(values.begin(), values.end() - 1) == std::vector<double>{0, 1, 3, 8});
  }
}
