// The `logits` tensor of a safetensors file.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <calibrant/core/half.hpp>
#include <calibrant/core/view.hpp>

namespace advantages {

using any_logits =
    std::variant<calibrant::view<const float>, calibrant::view<const calibrant::float16>,
                 calibrant::view<const calibrant::bfloat16>>;

class logits_tensor {
 public:
  /// The file's bytes must outlive it. Throws `input_error`.
  logits_tensor(const std::string& name, std::string_view file);

  /// [tokens, vocabulary]
  [[nodiscard]] const any_logits& logits() const { return logits_; }

 private:
  template <class T>
  void expose(std::string_view bytes, const calibrant::dimensions& shape);

  /// Used only if the writer left the tensor misaligned.
  std::vector<float> aligned_copy_;
  any_logits logits_;
};

}  // namespace advantages
