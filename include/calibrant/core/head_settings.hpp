// The settings of an output head.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// How a `head` reads its logits, and how many it holds at once.
struct head_settings {
  /// The sampler's temperature, as in `logit_settings`.
  double temperature = 1;
  /// The model's cap on a logit's size, or 0 for none.
  double softcap = 0;
  /// The model's factor on its logits.
  double scale = 1;
  /// Within `across`, the whole vocabulary's size if the weight is only this rank's rows; else 0.
  index_t vocabulary = 0;
  /// The id of the first of those rows.
  index_t first_token = 0;
  /// Tokens in a chunk. 0 takes 320 MB of logits on a CPU, and four times that on a GPU.
  index_t chunk_rows = 0;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
