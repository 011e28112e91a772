// The other ranks, as a call sees them within `across`.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <calibrant/config.hpp>

namespace calibrant::detail {

/// Every rank's bytes in their order, of which this rank's start at `first_own`.
struct exchanged {
  std::string bytes;
  index_t first_own = 0;
  index_t ranks = 0;
};

class communicator {
 public:
  explicit communicator(std::size_t rank) : rank_(rank) {}
  virtual ~communicator() = default;

  [[nodiscard]] std::size_t rank() const { return rank_; }
  [[nodiscard]] virtual exchanged exchange(std::string_view bytes) = 0;

 private:
  std::size_t rank_;
};

/// The base of every runtime.
struct joinable {
  /// Null outside `across`.
  communicator* joined = nullptr;
};

}  // namespace calibrant::detail
