// Joins texts and numbers. One function does the work, so that each message compiles quickly.
#pragma once

#include <concepts>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

class message_part {
 public:
  template <std::floating_point Real>
  explicit message_part(Real value) : type_(kind::real), real_(static_cast<double>(value)) {}
  template <std::integral Integer>
  explicit message_part(Integer value)
      : type_(std::signed_integral<Integer> ? kind::integer : kind::natural),
        bits_(static_cast<unsigned long long>(value)) {}
  explicit message_part(std::string_view text) : type_(kind::text), text_(text) {}

  void append_to(std::string& text) const {
    char digits[32];
    const int length =
        type_ == kind::real      ? std::snprintf(digits, sizeof digits, "%.9g", real_)
        : type_ == kind::natural ? std::snprintf(digits, sizeof digits, "%llu", bits_)
        : type_ == kind::integer
            ? std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(bits_))
            : 0;
    text.append(length > 0 ? std::string_view(digits) : text_);
  }

 private:
  enum class kind { text, real, integer, natural };

  kind type_;
  double real_ = 0;
  unsigned long long bits_ = 0;
  std::string_view text_;
};

__attribute__((cold, noinline)) inline std::string join_parts(
    std::initializer_list<message_part> parts) {
  std::string text;
  for (const message_part& part : parts) part.append_to(text);
  return text;
}

template <class... Parts>
__attribute__((cold, noinline)) std::string message(Parts... parts) {
  return join_parts({message_part(parts)...});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
