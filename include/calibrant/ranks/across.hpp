// Makes one batch of the batches of several processes.
#pragma once

#include <exception>
#include <type_traits>

#include <calibrant/detail/engine/call.hpp>
#include <calibrant/ranks/collective.hpp>

namespace calibrant {

/// Runs `calls()`, and returns what it returns. Every rank must make the same calls on `on`, which
/// then wait for each other. Batch statistics and diagnostics cover all ranks; so does a
/// `group_index` built here; and `token_stats` with a `vocabulary` merges the ranks' shards.
/// If anything throws on one rank, all of them throw.
template <collective Ranks, back_end Backend, class Calls>
auto across(Ranks& ranks, Backend& on, const Calls& calls) {
  detail::communicator*& joined = detail::access::runtime(on).joined;
  if (joined != nullptr) detail::fail("across cannot be nested on one back end");
  detail::exchanges others(ranks);
  joined = &others;
  const auto finish = [&] {
    others.finish();
    joined = nullptr;
  };
  const auto give_up = [&](const char* cause) {
    joined = nullptr;
    others.announce_failure(cause);
  };
  try {
    if constexpr (std::is_void_v<decltype(calls())>) {
      calls();
      finish();
    } else {
      auto value = calls();
      finish();
      return value;
    }
  } catch (const std::exception& failure) {
    give_up(failure.what());
    throw;
  } catch (...) {
    give_up("an exception of unknown type");
    throw;
  }
}

}  // namespace calibrant
