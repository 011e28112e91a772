// conformance [--large] [--except CASE] [VARIANT]
// CASE and VARIANT are the starts of names. Exits 77 if every variant was skipped.
#include <cstdio>
#include <exception>
#include <string>
#include <vector>

#include "harness.hpp"

namespace conformance {

std::vector<test_case>& all_cases() {
  static std::vector<test_case> cases;
  return cases;
}

void expect(bool holds, const std::string& what, place where) {
  if (!holds) throw std::runtime_error(detail::message(where.file, ":", where.line, ": ", what));
}

void expect_near(const numbers& got, const numbers& wanted, tolerance within, place where) {
  expect(got.size() == wanted.size(),
         detail::message("got ", got.size(), " values, wanted ", wanted.size()), where);
  for (std::size_t i = 0; i < got.size(); ++i) {
    const double allowed = within.absolute + within.relative * std::abs(wanted[i]);
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed) continue;
    expect(false, detail::message("value ", i, " is ", got[i], ", wanted ", wanted[i]), where);
  }
}

namespace {

struct counts {
  int passed = 0;
  int failed = 0;
  int skipped = 0;
};

struct selection {
  bool large = false;
  std::string except;
  std::string variant;

  [[nodiscard]] bool has(const test_case& each) const {
    return (large || !each.large) &&
           (except.empty() || !std::string(each.name).starts_with(except));
  }
};

void run_variant(const variant<backend_type>& chosen, const selection& wanted, counts& total) {
  const bool skipped = !chosen.why_skipped.empty();
  std::printf("%s%s%s\n", chosen.name.c_str(), skipped ? ": skipped, " : "",
              chosen.why_skipped.c_str());
  // One back end for all cases, so that each meets the scratch memory that the last left behind.
  const auto backend = skipped ? nullptr : chosen.make();
  for (const test_case& each : all_cases()) {
    if (skipped || !wanted.has(each)) {
      ++total.skipped;
      continue;
    }
    try {
      test_rig rig(*backend);
      each.run(rig);
      ++total.passed;
    } catch (const std::exception& failure) {
      std::printf("  FAILED %s\n    %s\n", each.name, failure.what());
      ++total.failed;
    }
  }
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) try {
  conformance::selection wanted;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--large") {
      wanted.large = true;
    } else if (argument == "--except" && i + 1 < argc) {
      wanted.except = argv[++i];
    } else {
      wanted.variant = argument;
    }
  }
  conformance::counts total;
  for (const auto& variant : conformance::variants()) {
    if (variant.name.starts_with(wanted.variant)) conformance::run_variant(variant, wanted, total);
  }
  std::printf("%d passed, %d failed, %d skipped\n", total.passed, total.failed, total.skipped);
  if (total.failed > 0 || total.passed + total.skipped == 0) return 1;
  return total.passed > 0 ? 0 : 77;
} catch (const std::exception& failure) {
  std::printf("could not set up the back end: %s\n", failure.what());
  return 1;
}
