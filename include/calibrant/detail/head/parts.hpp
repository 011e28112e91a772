// What a head is made of.
#pragma once

#include <calibrant/core/head_settings.hpp>
#include <calibrant/core/view.hpp>
#include <calibrant/detail/base/access.hpp>
#include <calibrant/detail/head/chunks.hpp>
#include <calibrant/detail/logits/reading.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Product, class T, class Space>
struct head_parts {
  Product product;
  view<const T, Space> hidden;
  view<const T, Space> weight;
  view<const T, Space> bias;
  head_settings settings;

  void validate() const {
    if (hidden.rank() < 2)
      fail("hidden has shape ", to_text(hidden.shape()),
           "; expected [tokens, size] or [rollouts, tokens, size]");
    const index_t size = hidden.shape()[hidden.rank() - 1];
    if (weight.rank() != 2 || weight.shape()[1] != size || weight.size() == 0) {
      fail("weight has shape ", to_text(weight.shape()), "; expected [vocabulary, ", size,
           "], like the hidden states, and not empty");
    }
    if (bias.rank() > 0)
      check_shape("bias", bias.shape(), {weight.shape()[0]}, "one for each row of the weight");
    check_setting("chunk_rows", static_cast<double>(settings.chunk_rows), accepts::non_negative);
    static_cast<void>(logit_reading::of("", shaping(), part()));
  }

  [[nodiscard]] dimensions row_shape() const {
    return hidden.rank() == 2 ? dimensions{hidden.shape()[0]}
                              : dimensions{hidden.shape()[0], hidden.shape()[1]};
  }
  [[nodiscard]] index_t rows() const { return element_count(row_shape()); }

  [[nodiscard]] logit_settings shaping() const {
    return {settings.temperature, settings.softcap, settings.scale};
  }
  [[nodiscard]] vocabulary_part part() const {
    return vocabulary_part::of("head", weight.shape()[0], settings.vocabulary,
                               settings.first_token);
  }

  /// The ranks that hold the rest of the vocabulary, or null.
  [[nodiscard]] communicator* shards(auto& on) const {
    return settings.vocabulary != 0 ? access::runtime(on).joined : nullptr;
  }

  [[nodiscard]] index_t chunk_rows() const {
    if (settings.chunk_rows > 0) return settings.chunk_rows;
    return rows_per_chunk(!std::is_same_v<Space, host_memory>, sizeof(T), part().total);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
