// From a server's most likely tokens to the probabilities of a judge's options.
#pragma once

#include <algorithm>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include <calibrant/core/columns.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {
namespace detail {

inline std::string_view trimmed(std::string_view text) {
  // Byte-level and SentencePiece vocabularies write a leading space as Ġ and ▁.
  for (const std::string_view mark : {"\xC4\xA0", "\xE2\x96\x81"}) {
    if (text.starts_with(mark)) text.remove_prefix(mark.size());
  }
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

/// Trimmed, and with ASCII letters in lower case.
inline std::string plain_spelling(std::string_view text) {
  std::string plain(trimmed(text));
  for (char& letter : plain) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return plain;
}

}  // namespace detail

namespace judge {

/// One of the most likely tokens in a server's reply.
struct alternative {
  /// The token's text.
  std::string text;
  /// Its log-probability.
  double logprob;
};

/// One row of `column::option_probabilities`, not renormalised. Spellings of an option that differ
/// in case or surrounding space add up, and other tokens are ignored. Between options that differ
/// only in case, case counts.
inline std::vector<double> option_probabilities(const std::vector<std::string>& options,
                                                const std::vector<alternative>& top) {
  std::vector<std::string> plain;
  std::vector<std::string_view> exact;
  for (const std::string& option : options) {
    plain.push_back(detail::plain_spelling(option));
    exact.push_back(detail::trimmed(option));
    if (std::ranges::count(exact, exact.back()) > 1)
      detail::fail("the option \"", option, "\" is given twice");
  }
  std::vector<double> probabilities(options.size());
  for (const alternative& token : top) {
    check_setting("an alternative's logprob", token.logprob, accepts::logprob);
    const std::string spelling = detail::plain_spelling(token.text);
    const auto found = static_cast<std::size_t>(
        std::ranges::count(plain, spelling) > 1
            ? std::ranges::find(exact, detail::trimmed(token.text)) - exact.begin()
            : std::ranges::find(plain, spelling) - plain.begin());
    if (found == options.size()) continue;
    double& sum = probabilities[found];
    sum = std::min(sum + std::exp(token.logprob), 1.0);
  }
  return probabilities;
}

}  // namespace judge
}  // namespace calibrant::inline CALIBRANT_RELEASE
