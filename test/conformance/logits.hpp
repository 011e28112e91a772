// What the cases on logits share.
#pragma once

#include <cstdint>

#include <calibrant/token_stats.hpp>

#include "harness.hpp"

namespace conformance {

/// The accuracy that the library promises.
inline constexpr tolerance promised{2e-5, 1e-6};

struct statistics {
  numbers logprobs;
  numbers entropy;
  array_of<std::int64_t> tokens;
  array_of<softmax_state> states;
};

/// `tokens` and `mask` are in row-major order; an empty mask is all ones.
template <class T>
statistics forward(test_rig& rig, const array_of<T>& logits, const numbers& tokens,
                   double temperature = 1, numbers mask = {}) {
  const dimensions& shape = logits.shape();
  const dimensions rows = shape.rank() == 2 ? dimensions{shape[0]} : dimensions{shape[0], shape[1]};
  if (mask.empty()) mask.assign(tokens.size(), 1);
  const auto ids = rig.put<std::int64_t>(tokens, rows);
  const auto logprobs = rig.blank<float>(rows);
  const auto entropy = rig.blank<float>(rows);
  const auto states = rig.blank<softmax_state>(rows);
  token_stats{temperature}(rig.on, logits, ids, column::mask = rig.put<std::uint8_t>(mask, rows),
                           output::logprobs = logprobs, output::entropy = entropy,
                           output::states = states)
      .get();
  return {rig.get(logprobs), rig.get(entropy), ids, states};
}

/// Fills `gradient` with that of g·logprob + h·entropy.
template <class T>
void backward(test_rig& rig, const token_stats& settings, const array_of<T>& logits,
              const statistics& saved, double g, double h, const array_of<T>& gradient) {
  const auto filled = [&](double value) {
    return rig.put<float>(numbers(static_cast<std::size_t>(saved.tokens.size()), value),
                          saved.tokens.shape());
  };
  settings
      .backward(rig.on, logits, saved.tokens, saved.states, gradient,
                column::logprobs_gradient = filled(g), column::entropy_gradient = filled(h))
      .get();
}

template <class T>
numbers backward(test_rig& rig, const token_stats& settings, const array_of<T>& logits,
                 const statistics& saved, double g, double h) {
  const auto gradient = rig.blank<T>(logits.shape());
  backward(rig, settings, logits, saved, g, h, gradient);
  return rig.get(gradient);
}

}  // namespace conformance
