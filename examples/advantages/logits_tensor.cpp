#include "logits_tensor.hpp"

#include <array>
#include <cstdint>
#include <cstring>

#include <nlohmann/json.hpp>

#include "input_error.hpp"
#include "json_scanner.hpp"
#include "limits.hpp"

namespace advantages {
namespace {

struct tensor {
  std::string type;
  std::array<std::uint64_t, 2> shape;
  std::string_view bytes;
};

std::array<std::uint64_t, 2> two_sizes(const nlohmann::json& entry, const char* key,
                                       const char* meaning) {
  const auto found = entry.find(key);
  if (found == entry.end() || !found->is_array() || found->size() != 2 ||
      !found->front().is_number_unsigned() || !found->back().is_number_unsigned()) {
    refuse("the tensor's ", key, " is not ", meaning);
  }
  return {found->front().get<std::uint64_t>(), found->back().get<std::uint64_t>()};
}

/// The file is the header's length in eight little-endian bytes, the JSON header, then the data.
tensor find_logits(std::string_view file) {
  if (file.size() < 8) refuse("the file is truncated before its header");
  std::uint64_t length = 0;
  for (std::size_t i = 8; i-- > 0;) length = length << 8U | static_cast<unsigned char>(file[i]);
  file.remove_prefix(8);
  if (length > limits::header_bytes) {
    refuse("not a safetensors file, or its header is longer than the limit of ",
           limits::header_bytes >> 20U, " MiB");
  }
  if (length > file.size()) refuse("the file is truncated inside its header");
  json_scanner scanner;
  for (const char byte : file.substr(0, length)) {
    scanner.take(byte);
    if (scanner.depth() > limits::nesting)
      refuse("its header is nested deeper than the limit of ", limits::nesting);
  }

  const auto header = nlohmann::json::parse(file.substr(0, length), nullptr, false);
  if (!header.is_object()) refuse("not a safetensors file: its header is not a JSON object");
  const auto entry = header.find("logits");
  if (entry == header.end() || !entry->is_object()) refuse("there is no tensor named logits");
  const auto type = entry->find("dtype");
  if (type == entry->end() || !type->is_string()) refuse("the tensor has no dtype");

  const auto [begin, end] = two_sizes(*entry, "data_offsets", "[begin, end]");
  const std::string_view data = file.substr(length);
  if (begin > end) refuse("the tensor's data_offsets run backwards");
  if (end > data.size()) {
    refuse("the file is truncated: it has ", data.size(), " bytes of data, and needs ", end);
  }
  return {type->get<std::string>(), two_sizes(*entry, "shape", "[tokens, vocabulary]"),
          data.substr(begin, end - begin)};
}

}  // namespace

template <class T>
void logits_tensor::expose(std::string_view bytes, const calibrant::dimensions& shape) {
  std::size_t needed = 0;
  if (shape[0] < 0 || shape[1] < 1 || __builtin_mul_overflow(shape[0], shape[1], &needed) ||
      __builtin_mul_overflow(needed, sizeof(T), &needed) || needed != bytes.size()) {
    refuse("the tensor's shape does not match its ", bytes.size(), " bytes");
  }
  const void* data = bytes.data();
  if (reinterpret_cast<std::uintptr_t>(data) % alignof(T) != 0) {
    aligned_copy_.resize(bytes.size() / sizeof(float) + 1);
    data = std::memcpy(aligned_copy_.data(), bytes.data(), bytes.size());
  }
  logits_ = calibrant::view(static_cast<const T*>(data), shape);
}

logits_tensor::logits_tensor(const std::string& name, std::string_view file) try {
  const tensor found = find_logits(file);
  const calibrant::dimensions shape{found.shape[0], found.shape[1]};
  if (found.type == "F32") {
    expose<float>(found.bytes, shape);
  } else if (found.type == "F16") {
    expose<calibrant::float16>(found.bytes, shape);
  } else if (found.type == "BF16") {
    expose<calibrant::bfloat16>(found.bytes, shape);
  } else {
    refuse("the tensor's dtype is ", shortened(found.type), "; expected F32, F16 or BF16");
  }
} catch (const input_error& fault) {
  refuse(name, ": ", fault.what());
}

}  // namespace advantages
