// The settings of an output head.
#pragma once

#include <calibrant/config.hpp>

namespace calibrant {

struct head_settings {
  /// As in `logit_settings`.
  double temperature = 1;
  double softcap = 0;
  double scale = 1;
  /// As in `token_stats`: within `across`, the weight is then this rank's rows of the whole.
  index_t vocabulary = 0;
  index_t first_token = 0;
  /// 0 takes 320 MB of logits on a CPU, and four times that on a GPU.
  index_t chunk_rows = 0;
};

}  // namespace calibrant
