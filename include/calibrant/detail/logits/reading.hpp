// How kernels read logits: the checked settings, and where the logits lie in the vocabulary.
#pragma once

#include <calibrant/core/domain.hpp>
#include <calibrant/core/logit_settings.hpp>
#include <calibrant/detail/logits/slice.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct vocabulary_part {
  index_t first;
  index_t length;
  index_t total;

  /// A `vocabulary` of 0 means that the logits are the whole.
  static vocabulary_part of(const char* owner, index_t length, index_t vocabulary, index_t first) {
    const index_t total = vocabulary == 0 ? length : vocabulary;
    if (total < length || first < 0 || first > total - length) {
      fail(owner, ": ", length, " logits from first_token ", first, " do not fit a vocabulary of ",
           total);
    }
    return {first, length, total};
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool knows(index_t token) const {
    return token >= 0 && token < total;
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool holds(index_t token) const {
    return token >= first && token - first < length;
  }
};

/// What a temperature, a scale, their ratio and a softcap may be.
CALIBRANT_INLINE bool is_moderate(double setting) {
  return setting >= 1e-9 && setting <= 1e9;
}

/// z = cap(logit) / temperature(). That takes in the softcap or, if there is none, the scale.
struct row_reading {
  logit_settings given;
  logit_cap cap;
  softmax_scale scale;

  CALIBRANT_HOST_DEVICE explicit row_reading(const logit_settings& set)
      : given(set),
        cap{set.softcap == 0 ? 0 : static_cast<float>(set.scale / set.softcap)},
        scale(set.temperature / (set.softcap == 0 ? set.scale : set.softcap)) {}

  [[nodiscard]] CALIBRANT_HOST_DEVICE double temperature() const { return scale.temperature; }

  template <class T>
  [[nodiscard]] CALIBRANT_HOST_DEVICE double z_of(T logit) const {
    return cap(static_cast<float>(logit)) / temperature();
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE float capped_at(double z) const {
    return static_cast<float>(z * temperature());
  }
  /// dz / dlogit, at a logit of 0 and at any z.
  [[nodiscard]] CALIBRANT_HOST_DEVICE double slope() const {
    return given.scale / given.temperature;
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE double slope_at(double z) const {
    return cap.applies() ? logit_cap::slope(capped_at(z)) * slope() : slope();
  }

  /// The least capped logit at or above a threshold on z. Where z is not the logit itself, whoever
  /// took the threshold from a logit has rounded, and that logit must still pass.
  [[nodiscard]] CALIBRANT_HOST_DEVICE float least_within(double threshold) const {
    const double slack = cap.applies() || temperature() != 1 ? 1e-6 : 0;
    const double least = threshold * (threshold > 0 ? 1 - slack : 1 + slack) * temperature();
    return math::narrow<float>(least - cap.absolute_error());
  }

  CALIBRANT_HOST_DEVICE void stamp(softmax_state& state) const {
    state.temperature = static_cast<float>(given.temperature);
    state.softcap = static_cast<float>(given.softcap);
    state.scale = static_cast<float>(given.scale);
  }
  [[nodiscard]] CALIBRANT_HOST_DEVICE bool stamped(const softmax_state& state) const {
    softmax_state own;
    stamp(own);
    return own.temperature == state.temperature && own.softcap == state.softcap &&
           own.scale == state.scale;
  }
};

/// How each row of some logits is read.
struct logit_reading {
  row_reading common;
  vocabulary_part part;
  /// One for each row, in the place of the common one, or null.
  const double* temperatures = nullptr;

  /// Errors put `prefix` before a setting's name.
  static logit_reading of(const char* prefix, const logit_settings& set, vocabulary_part part) {
    const auto check_size = [&](const char* name, double value) {
      if (!is_moderate(value))
        fail(prefix, name, " is ", value, "; expected a number from 1e-9 to 1e9");
    };
    check_size("temperature", set.temperature);
    check_size("scale", set.scale);
    check_size("temperature over the scale", set.temperature / set.scale);
    if (set.softcap != 0) check_size("softcap", set.softcap);
    return {row_reading(set), part};
  }

  void agree(auto& work, const char* prefix) const {
    work.agree_on(message(prefix, "temperature"), common.given.temperature);
    work.agree_on(message(prefix, "softcap"), common.given.softcap);
    work.agree_on(message(prefix, "scale"), common.given.scale);
    work.agree_on(message(prefix, "vocabulary"), part.total);
  }

  CALIBRANT_HOST_DEVICE row_reading operator[](index_t row) const {
    if (temperatures == nullptr) return common;
    return row_reading({temperatures[row], common.given.softcap, common.given.scale});
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
