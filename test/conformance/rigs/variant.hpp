// One way to set up a back end for the suite.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace conformance {

template <class Backend>
struct variant {
  std::string name;
  /// Empty if it can run here.
  std::string why_skipped;
  std::function<std::unique_ptr<Backend>()> make;
};

}  // namespace conformance
