// conformance [--large] [--only CASE] [--except CASE] [--from N] [--list] [--announce] [VARIANT]
// CASE and VARIANT are the starts of names. --from leaves out the first N of the chosen cases, and
// --announce names each before it runs. Exits 77 if every variant was skipped, and 3 at once if a
// case leaves the back end unusable.
#include <cstdio>
#include <cstdlib>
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

struct options {
  bool large = false;
  bool list = false;
  bool announce = false;
  int from = 0;
  std::string only;
  std::string except;
  std::string variant;

  [[nodiscard]] std::vector<test_case> cases() const {
    std::vector<test_case> chosen;
    int seen = 0;
    for (const test_case& each : all_cases()) {
      const std::string name = each.name;
      if ((each.large && !large) || !name.starts_with(only)) continue;
      if ((except.empty() || !name.starts_with(except)) && seen++ >= from) chosen.push_back(each);
    }
    return chosen;
  }
};

options parse(int argc, char** argv) {
  options given;
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    if (argument == "--large") {
      given.large = true;
    } else if (argument == "--list") {
      given.list = true;
    } else if (argument == "--announce") {
      given.announce = true;
    } else if (argument == "--from" && i + 1 < argc) {
      given.from = std::stoi(argv[++i]);
    } else if (argument == "--only" && i + 1 < argc) {
      given.only = argv[++i];
    } else if (argument == "--except" && i + 1 < argc) {
      given.except = argv[++i];
    } else {
      given.variant = argument;
    }
  }
  return given;
}

/// After a kernel's fault, CUDA fails every call of the process.
bool still_works(backend_type& on) try {
  test_rig rig(on);
  return rig.get(rig.put<float>({1})) == numbers{1};
} catch (const std::exception&) {
  return false;
}

void run_variant(const variant<backend_type>& chosen, const options& given, counts& total) {
  const bool skipped = !chosen.why_skipped.empty();
  std::printf("%s%s%s\n", chosen.name.c_str(), skipped ? ": skipped, " : "",
              chosen.why_skipped.c_str());
  const std::vector<test_case> cases = skipped ? std::vector<test_case>{} : given.cases();
  total.skipped += static_cast<int>(all_cases().size() - cases.size());
  if (skipped) return;
  // One back end for all cases, so that each meets the scratch memory that the last left behind.
  const auto backend = chosen.make();
  for (const test_case& each : cases) {
    if (given.announce) std::printf("  case %s\n", each.name);
    static_cast<void>(std::fflush(stdout));
    try {
      test_rig rig(*backend);
      each.run(rig);
      ++total.passed;
    } catch (const std::exception& failure) {
      std::printf("  FAILED %s\n    %s\n", each.name, failure.what());
      static_cast<void>(std::fflush(stdout));
      if (!still_works(*backend)) std::_Exit(3);
      ++total.failed;
    }
  }
}

}  // namespace
}  // namespace conformance

int main(int argc, char** argv) try {
  const conformance::options given = conformance::parse(argc, argv);
  if (given.cases().empty()) throw std::runtime_error("no case is chosen");
  if (given.list) {
    for (const auto& each : given.cases()) std::printf("%s\n", each.name);
    return 0;
  }
  conformance::counts total;
  for (const auto& variant : conformance::variants()) {
    if (variant.name.starts_with(given.variant)) conformance::run_variant(variant, given, total);
  }
  std::printf("%d passed, %d failed, %d skipped\n", total.passed, total.failed, total.skipped);
  if (total.failed > 0 || total.passed + total.skipped == 0) return 1;
  return total.passed > 0 ? 0 : 77;
} catch (const std::exception& failure) {
  std::printf("could not start: %s\n", failure.what());
  return 1;
}
