// Scratch memory that is handed out again on each call.
#pragma once

#include <cstddef>
#include <vector>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Blocks are never moved or freed until `release`: queued GPU work may still point at them.
/// Buffer owns `size()` bytes at `data()`.
template <class Buffer>
class arena {
 public:
  static constexpr std::size_t alignment = 256;

  void rewind() {
    current_ = 0;
    used_ = 0;
  }

  void release() {
    blocks_.clear();
    rewind();
  }

  /// `make_buffer(bytes)` is called only if no block has room.
  template <class MakeBuffer>
  void* take(std::size_t bytes, MakeBuffer make_buffer) {
    bytes = (bytes + alignment - 1) / alignment * alignment;
    while (current_ < blocks_.size() && used_ + bytes > blocks_[current_].size()) {
      ++current_;
      used_ = 0;
    }
    if (current_ == blocks_.size()) {
      // Doubling bounds the waste when batches keep growing.
      const std::size_t least = blocks_.empty() ? 64 * alignment : capacity();
      blocks_.push_back(make_buffer(bytes > least ? bytes : least));
    }
    std::byte* const start = blocks_[current_].data() + used_;
    used_ += bytes;
    return start;
  }

  [[nodiscard]] std::size_t capacity() const {
    std::size_t total = 0;
    for (const Buffer& block : blocks_) total += block.size();
    return total;
  }

 private:
  std::vector<Buffer> blocks_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;
};

/// The arrays of an output head, which outlive the calls that it makes. They are kept for its next
/// run, and not in an arena, whose doubling would waste as much as a chunk of logits takes.
template <class Buffer>
struct head_memory {
  std::vector<Buffer> for_batch;
  std::vector<Buffer> for_chunk;

  [[nodiscard]] std::size_t capacity() const {
    std::size_t total = 0;
    for (const Buffer& array : for_batch) total += array.size();
    for (const Buffer& array : for_chunk) total += array.size();
    return total;
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
