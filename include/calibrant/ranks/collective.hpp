// All that the library needs of MPI, torch.distributed or any other way to join processes.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <calibrant/core/error.hpp>
#include <calibrant/detail/base/communicator.hpp>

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
class exchanges final : public communicator {
 public:
  template <collective Ranks>
  explicit exchanges(Ranks& ranks)
      : communicator(static_cast<std::size_t>(ranks.rank())),
        ranks_(&ranks),
        all_gather_([](void* erased, std::string_view bytes) {
          return static_cast<Ranks*>(erased)->all_gather(bytes);
        }) {}

  [[nodiscard]] exchanged exchange(std::string_view bytes) override {
    exchanged all;
    for (const std::string& message : send('D', bytes)) {
      if (all.ranks++ == static_cast<index_t>(rank()))
        all.first_own = static_cast<index_t>(all.bytes.size());
      all.bytes.append(message, 1);
    }
    return all;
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

  void* ranks_;
  std::vector<std::string> (*all_gather_)(void*, std::string_view);
  bool stopped_ = false;
};

}  // namespace detail
}  // namespace calibrant
