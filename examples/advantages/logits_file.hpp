// The `logits` tensor of a safetensors file, mapped into memory.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <calibrant/core/half.hpp>
#include <calibrant/core/view.hpp>

namespace advantages {

using any_logits =
    std::variant<calibrant::view<const float>, calibrant::view<const calibrant::float16>,
                 calibrant::view<const calibrant::bfloat16>>;

class logits_file {
 public:
  /// Throws `input_error`.
  explicit logits_file(const std::string& path);

  /// [tokens, vocabulary]
  [[nodiscard]] const any_logits& logits() const { return logits_; }

 private:
  struct unmap {
    std::size_t bytes;
    void operator()(char* start) const;
  };

  void map(const std::string& path);

  template <class T>
  void expose(std::string_view bytes, const calibrant::dimensions& shape);

  std::unique_ptr<char, unmap> mapping_;
  /// Used only if the writer left the tensor misaligned.
  std::vector<float> aligned_copy_;
  any_logits logits_;
};

}  // namespace advantages
