// All that the library needs of MPI, torch.distributed or any other way to join processes.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// `all_gather` returns every rank's bytes, which may differ in length, in the order of the ranks.
///
/// It may also have `add_up(view<float, Space>)`, an all-reduce in place that takes its turn among
/// the back end's work. A sharded `head` otherwise gathers its hidden states' gradient as bytes.
template <class Ranks>
concept collective = requires(Ranks& ranks, std::string_view bytes) {
  { ranks.rank() } -> std::convertible_to<int>;
  { ranks.all_gather(bytes) } -> std::same_as<std::vector<std::string>>;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
