// The suite on the CUDA back end without a GPU, on the mock runtime of test/cuda/mock.
#pragma once

#include <utility>
#include <vector>

#include <calibrant/detail/backend/cuda/resources.cuh>
#include <calibrant/detail/base/arena.hpp>

namespace conformance {

/// All back ends of a variant share it.
inline cudaStream_t mock_stream = nullptr;

struct fenced_block : calibrant::detail::device_buffer {};

}  // namespace conformance

/// The library's arena, in which each piece starts as rubbish, ends at a fence, and is forbidden
/// after its call. Otherwise a stray access would land unseen in the next piece.
template <>
class calibrant::detail::arena<calibrant::detail::device_buffer>
    : public arena<conformance::fenced_block> {
  using plain = arena<conformance::fenced_block>;

 public:
  void rewind() {
    mock::enqueue(conformance::mock_stream, [old = std::exchange(pieces_, {})] {
      for (const auto& [start, bytes] : old) mock::forbid(start, bytes);
    });
    plain::rewind();
  }

  void release() {
    pieces_.clear();
    plain::release();
  }

  void* take(std::size_t bytes, const std::function<device_buffer(std::size_t)>& make_buffer) {
    auto* const start = static_cast<char*>(plain::take(bytes + alignment, [&](std::size_t size) {
      return conformance::fenced_block{make_buffer(size)};
    }));
    mock::enqueue(conformance::mock_stream, [start, bytes] {
      mock::forbid(start, bytes + alignment);
      mock::renew(start, bytes);
    });
    pieces_.emplace_back(start, bytes);
    return start;
  }

 private:
  std::vector<std::pair<const char*, std::size_t>> pieces_;
};

#include "on_stream.cuh"

namespace conformance {

inline std::vector<variant<backend_type>> variants() {
  std::vector<variant<backend_type>> all;
  for (const bool backwards : {false, true}) {
    all.push_back({backwards ? "mock-backwards" : "mock-forwards", "", [=] {
                     mock::backwards = backwards;
                     mock_stream = new_stream();
                     return std::make_unique<backend_type>(mock_stream);
                   }});
  }
  return all;
}

}  // namespace conformance
