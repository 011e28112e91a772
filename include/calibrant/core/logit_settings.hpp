// How a row of logits becomes a distribution.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// The softmax is over
///   z = softcap · tanh(scale · logit / softcap) / temperature
/// or, with a softcap of 0, over scale · logit / temperature.
struct logit_settings {
  /// The sampler's temperature.
  double temperature = 1;
  /// The model's cap on a logit's size, or 0 for none.
  double softcap = 0;
  /// The model's factor on its logits.
  double scale = 1;

  friend bool operator==(const logit_settings&, const logit_settings&) = default;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
