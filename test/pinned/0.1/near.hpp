// Ends the consumer at the first value that is off.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <vector>

using numbers = std::vector<double>;

inline void near(const numbers& got, const numbers& wanted, int line = __builtin_LINE()) {
  bool same = got.size() == wanted.size();
  for (std::size_t i = 0; same && i < got.size(); ++i) same = std::abs(got[i] - wanted[i]) < 1e-3;
  if (same) return;
  std::printf("line %d got", line);
  for (const double value : got) std::printf(" %g", value);
  std::printf("\n");
  static_cast<void>(std::fflush(stdout));
  std::abort();
}
