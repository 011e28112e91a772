// All that the library needs of MPI, torch.distributed or any other way to join processes.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <calibrant/core/error.hpp>

namespace calibrant {

/// `all_gather` returns every rank's bytes, which may differ in length, in the order of the ranks.
template <class Ranks>
concept collective = requires(Ranks& ranks, std::string_view bytes) {
  { ranks.rank() } -> std::convertible_to<int>;
  { ranks.all_gather(bytes) } -> std::same_as<std::vector<std::string>>;
};

namespace detail {

/// Each message starts with a tag. A rank that fails sends one more, which meets whichever exchange
/// the others have reached. So all of them stop there, and none is left waiting.
class peers {
 public:
  template <collective Ranks>
  explicit peers(Ranks& ranks)
      : rank_(static_cast<std::size_t>(ranks.rank())),
        ranks_(&ranks),
        all_gather_([](void* erased, std::string_view bytes) {
          return static_cast<Ranks*>(erased)->all_gather(bytes);
        }) {}

  [[nodiscard]] std::size_t rank() const { return rank_; }

  /// Every rank's bytes, joined. `sizes` gets the length of each.
  std::string exchange(std::string_view bytes, std::vector<std::size_t>& sizes) {
    std::string joined;
    for (const std::string& message : send('D', bytes)) {
      joined.append(message, 1);
      sizes.push_back(message.size() - 1);
    }
    return joined;
  }

  void finish() { send('E', {}); }

  void announce_failure(std::string_view cause) {
    if (!stopped_) all_gather_(ranks_, 'F' + std::string(cause));
    stopped_ = true;
  }

 private:
  std::vector<std::string> send(char tag, std::string_view bytes) {
    if (stopped_) fail("the ranks have stopped, after an earlier failure");
    stopped_ = true;  // unless all goes well
    std::vector<std::string> messages = all_gather_(ranks_, tag + std::string(bytes));
    for (std::size_t rank = 0; rank < messages.size(); ++rank) {
      if (messages[rank].starts_with('F'))
        fail("rank ", rank, " failed: ", messages[rank].substr(1));
    }
    for (const std::string& message : messages) {
      if (!message.starts_with(tag)) fail("the ranks did not all make the same calls");
    }
    stopped_ = false;
    return messages;
  }

  std::size_t rank_;
  void* ranks_;
  std::vector<std::string> (*all_gather_)(void*, std::string_view);
  bool stopped_ = false;
};

/// The base of every runtime.
struct joinable {
  /// Null outside `across`.
  peers* joined = nullptr;
};

}  // namespace detail
}  // namespace calibrant
