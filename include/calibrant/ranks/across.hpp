// Makes one batch of the batches of several processes.
#pragma once

#include <type_traits>

#include <calibrant/detail/engine/call.hpp>
#include <calibrant/detail/ranks/exchanges.hpp>
#include <calibrant/ranks/collective.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Runs `calls()`, and returns what it returns. Every rank must make the same calls on `on`, which
/// then wait for each other. Batch statistics and diagnostics cover all ranks; so does a
/// `group_index` built here; and `token_stats` with a `vocabulary` merges the ranks' shards.
/// A call that throws on one rank throws on all, and so does the block. So do calls that differ.
template <collective Ranks, back_end Backend, class Calls>
auto across(Ranks& ranks, Backend& on, const Calls& calls) {
  detail::communicator*& joined = detail::access::runtime(on).joined;
  if (joined != nullptr) detail::fail("across cannot be nested on one back end");
  detail::exchanges others(&ranks, std::type_identity<typename Backend::space>{});
  joined = &others;
  const auto leave = [&](const char* failure) {
    joined = nullptr;
    others.end_block(failure);
  };
  try {
    if constexpr (std::is_void_v<decltype(calls())>) {
      calls();
      leave(nullptr);
    } else {
      auto value = calls();
      leave(nullptr);
      return value;
    }
  } catch (...) {
    if (joined != nullptr) leave(detail::current_failure());
    throw;
  }
}

}  // namespace calibrant::inline CALIBRANT_RELEASE
