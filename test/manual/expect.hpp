// Holds a snippet to the values in its comments, which have three decimals.
#pragma once

#include <cmath>
#include <cstdio>
#include <initializer_list>
#include <vector>

inline int checks_made = 0;
inline int failures = 0;

template <class Number>
void expect(Number got, double wanted, const char* file = __builtin_FILE(),
            int line = __builtin_LINE()) {
  ++checks_made;
  if (std::abs(static_cast<double>(got) - wanted) <= 5e-4) return;
  std::printf("%s:%d: got %g, but the comment says %g\n", file, line, static_cast<double>(got),
              wanted);
  ++failures;
}

template <class T>
void expect(const std::vector<T>& got, std::initializer_list<double> wanted,
            const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  expect(got.size(), static_cast<double>(wanted.size()), file, line);
  for (std::size_t i = 0; i < got.size() && i < wanted.size(); ++i)
    expect(got[i], wanted.begin()[i], file, line);
}

inline int verdict() {
  std::printf("%d checks made, %d failed\n", checks_made, failures);
  return failures == 0 ? 0 : 1;
}
